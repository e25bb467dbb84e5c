"""All access to Spark's JVM. Each function returns plain data or a DataFrame, or raises `Unavailable`."""

from py4j.protocol import Py4JJavaError as JavaError

from rds_spark.engine.jvm.access import Unavailable, is_connect
from rds_spark.engine.jvm.batches import batches_of_at_most, has_python_udf
from rds_spark.engine.jvm.file_scan import (
    DataColumn,
    Expression,
    File,
    FileScan,
    FunctionCall,
    Literal,
    PartitionColumn,
    Query,
)
from rds_spark.engine.jvm.functions import TypeCheck, check_calls
from rds_spark.engine.jvm.hadoop import HadoopFileSystem
from rds_spark.engine.jvm.launch import add_jars, start_jvm, submitted_settings
from rds_spark.engine.jvm.mllib import affine_map
from rds_spark.engine.jvm.pinning import pinned, unpersist_checkpoint
from rds_spark.engine.jvm.plans import explain_with_sizes, file_scan, plan_text
from rds_spark.engine.jvm.statistics import table_bytes
from rds_spark.engine.jvm.streams import last_batch
from rds_spark.engine.jvm.zones import Zone
