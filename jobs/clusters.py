"""spark-submit --properties-file conf/local.properties jobs/clusters.py --config conf/clusters.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["clusters", *sys.argv[1:]])
