"""spark-submit --properties-file conf/local.properties jobs/query.py --config conf/query.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["query", *sys.argv[1:]])
