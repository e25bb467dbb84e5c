"""spark-submit --properties-file conf/local.properties jobs/svd.py --config conf/svd.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["svd", *sys.argv[1:]])
