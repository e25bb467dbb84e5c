"""spark-submit --properties-file conf/local.properties jobs/project.py --config conf/project.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["project", *sys.argv[1:]])
