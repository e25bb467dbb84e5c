"""spark-submit --properties-file conf/local.properties jobs/neighbors.py --config conf/neighbors.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["neighbors", *sys.argv[1:]])
