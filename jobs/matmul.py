"""spark-submit --properties-file conf/local.properties jobs/matmul.py --config conf/matmul.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["matmul", *sys.argv[1:]])
