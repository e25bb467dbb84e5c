"""spark-submit --properties-file conf/local.properties jobs/sparsify.py --config conf/sparsify.yaml"""

import sys

from rds_spark.pipelines.cli import main

if __name__ == "__main__":
    main(["sparsify", *sys.argv[1:]])
