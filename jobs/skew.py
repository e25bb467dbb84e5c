"""spark-submit --properties-file conf/local.properties jobs/skew.py --config conf/skew.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["skew", *sys.argv[1:]])
