"""spark-submit --properties-file conf/local.properties jobs/predict.py --config conf/predict.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
