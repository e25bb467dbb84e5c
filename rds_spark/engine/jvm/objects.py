"""Reading Spark's JVM objects in few round trips, however many files or columns they hold."""

import functools
import json
import zlib
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

_AS_TEXT = (
    "org.apache.spark.sql.catalyst.expressions.Expression",
    "org.apache.spark.sql.types.Decimal",
    "org.apache.spark.unsafe.types.UTF8String",
)
_LEFT_OUT = ("org.apache.hadoop.fs.permission.FsPermission", "[Lorg.apache.hadoop.fs.BlockLocation;")


def class_name(value: Any) -> str:
    """Return the full name of an object's class."""
    return value.getClass().getName()


def items(sequence: Any) -> list[Any]:
    """Return the items of a short Scala sequence: one round trip each."""
    return [sequence.apply(at) for at in range(sequence.size())]


def fetch(spark: SparkSession, value: Any) -> Any:
    """Return a copy of an object as dicts of its fields, lists and plain values. Expressions become text."""
    return _fetcher(spark._jvm)(value)


@functools.cache
def _fetcher(jvm: Any) -> Callable[[Any], Any]:
    mapper = _field_mapper(jvm)
    new_buffer, new_deflater = jvm.java.io.ByteArrayOutputStream, jvm.java.util.zip.DeflaterOutputStream

    def fetch_compressed(value: Any) -> Any:
        # A reply of over 8 KB waits 40 ms for a TCP acknowledgement.
        buffer = new_buffer()
        mapper.writeValue(new_deflater(buffer), value)
        return json.loads(zlib.decompress(buffer.toByteArray()))

    return fetch_compressed


def _field_mapper(jvm: Any) -> Any:
    """Return a Jackson mapper that calls no getters: a local file's `getOwner` would start a process."""

    def jackson(name: str) -> Any:
        return getattr(jvm, f"com.fasterxml.jackson.{name}")

    mapper = jackson("databind.ObjectMapper")()
    mapper.registerModule(jackson("module.scala.DefaultScalaModule")())
    mapper.registerModule(jvm.org.json4s.jackson.Json4sScalaModule())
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
