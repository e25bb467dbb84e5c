"""spark-submit --properties-file conf/local.properties jobs/online.py --config conf/online.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["online", *sys.argv[1:]])
