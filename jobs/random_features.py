"""spark-submit jobs/random_features.py --config conf/random_features.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["random_features", *sys.argv[1:]])
