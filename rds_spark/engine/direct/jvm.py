"""Reading Spark's JVM objects in few round trips, however many files or columns they hold."""

import functools
import json
from typing import Any

from pyspark.sql import SparkSession

_SEPARATOR = "\x1f\x00\x1f"
_JACKSON = "com.fasterxml.jackson"
_AS_TEXT = ("org.apache.spark.unsafe.types.UTF8String", "org.apache.spark.sql.types.Decimal")
_LEFT_OUT = ("org.apache.hadoop.fs.permission.FsPermission", "[Lorg.apache.hadoop.fs.BlockLocation;")


def class_name(value: Any) -> str:
    """Return the full name of an object's class."""
    return value.getClass().getName()


def texts(sequence: Any) -> list[str]:
    """Return the `toString` of each item of a Scala sequence."""
    joined = sequence.mkString(_SEPARATOR)
    return joined.split(_SEPARATOR) if joined else []


def fields(spark: SparkSession, value: Any) -> Any:
    """Return the fields of an object, and of those it refers to, as dicts and lists."""
    return json.loads(_field_writer(spark._jvm).writeValueAsString(value))


@functools.cache
def _field_writer(jvm: Any) -> Any:
    """Return a Jackson mapper that calls no getters: a local file's `getOwner` would start a process."""

    def jackson(name: str) -> Any:
        return getattr(jvm, f"{_JACKSON}.{name}")

    mapper = jackson("databind.ObjectMapper")()
    mapper.registerModule(jackson("module.scala.DefaultScalaModule")())
    accessor = jackson("annotation.PropertyAccessor")
    visibility = jackson("annotation.JsonAutoDetect$Visibility")
    mapper.setVisibility(accessor.ALL, visibility.NONE).setVisibility(accessor.FIELD, visibility.ANY)
    find_class = mapper.getTypeFactory().findClass
    module = jackson("databind.module.SimpleModule")()
    for name in _AS_TEXT:
        module.addSerializer(find_class(name), jackson("databind.ser.std.ToStringSerializer")())
    for name in _LEFT_OUT:
        mapper.configOverride(find_class(name)).setIsIgnoredType(True)
    return mapper.registerModule(module)
