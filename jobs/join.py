"""spark-submit --properties-file conf/local.properties jobs/join.py --config conf/join.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["join", *sys.argv[1:]])
