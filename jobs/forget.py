"""spark-submit --properties-file conf/local.properties jobs/forget.py --config conf/forget.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["forget", *sys.argv[1:]])
