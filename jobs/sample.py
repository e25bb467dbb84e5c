"""spark-submit --properties-file conf/local.properties jobs/sample.py --config conf/sample.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["sample", *sys.argv[1:]])
