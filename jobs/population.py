"""spark-submit --properties-file conf/local.properties jobs/population.py --config conf/population.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["population", *sys.argv[1:]])
