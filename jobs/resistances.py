"""spark-submit --properties-file conf/local.properties jobs/resistances.py --config conf/resistances.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["resistances", *sys.argv[1:]])
