"""spark-submit --properties-file conf/local.properties jobs/lstsq.py --config conf/lstsq.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["lstsq", *sys.argv[1:]])
