"""spark-submit --properties-file conf/local.properties jobs/embed.py --config conf/embed.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["embed", *sys.argv[1:]])
