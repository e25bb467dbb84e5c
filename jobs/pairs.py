"""spark-submit --properties-file conf/local.properties jobs/pairs.py --config conf/pairs.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["pairs", *sys.argv[1:]])
