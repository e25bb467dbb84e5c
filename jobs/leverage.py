"""spark-submit --properties-file conf/local.properties jobs/leverage.py --config conf/leverage.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["leverage", *sys.argv[1:]])
