"""spark-submit --properties-file conf/local.properties jobs/communities.py --config conf/communities.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["communities", *sys.argv[1:]])
