"""spark-submit --properties-file conf/local.properties jobs/pca.py --config conf/pca.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["pca", *sys.argv[1:]])
