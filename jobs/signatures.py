"""spark-submit --properties-file conf/local.properties jobs/signatures.py --config conf/signatures.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["signatures", *sys.argv[1:]])
