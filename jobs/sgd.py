"""spark-submit --properties-file conf/local.properties jobs/sgd.py --config conf/sgd.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["sgd", *sys.argv[1:]])
