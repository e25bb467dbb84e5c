"""spark-submit --properties-file conf/local.properties jobs/dedup.py --config conf/dedup.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["dedup", *sys.argv[1:]])
