"""spark-submit --properties-file conf/local.properties jobs/sketch.py --config conf/sketch.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["sketch", *sys.argv[1:]])
