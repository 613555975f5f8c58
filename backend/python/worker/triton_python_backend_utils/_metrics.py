"""Custom metrics. Their values live in the server, so instances share them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum

from ._errors import TritonModelException
from ._server import server


class MetricKind(IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


class Metric:
    """One series of a family, made by MetricFamily.Metric."""

    def __init__(self, handle: int, kind: MetricKind) -> None:
        self._handle = handle
        self._kind = kind

    def _require(self, method: str, *kinds: MetricKind) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind.name} metric does not support {method}()")

    def increment(self, value: float) -> None:
        self._require("increment", MetricKind.COUNTER, MetricKind.GAUGE)
        if self._kind == MetricKind.COUNTER and not value >= 0:
            raise TritonModelException(f"a COUNTER metric can only grow, not change by {value}")
        server().measure(self._handle, False, value)

    def set(self, value: float) -> None:
        self._require("set", MetricKind.GAUGE)
        server().measure(self._handle, True, value)

    def observe(self, value: float) -> None:
        self._require("observe", MetricKind.HISTOGRAM)
        server().measure(self._handle, False, value)

    def value(self) -> float:
        self._require("value", MetricKind.COUNTER, MetricKind.GAUGE)
        return float(server().ask("value", handle=self._handle))


_Metric = Metric  # The method of that name hides the class in MetricFamily's annotations.


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = MetricKind

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._name = name
        self._kind = MetricKind(kind)
        server().ask("family", name=name, help=description, kind=self._kind)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> _Metric:
        """Returns the series with these labels. A histogram needs the bounds of its buckets."""
        if (buckets is None) == (self._kind == MetricKind.HISTOGRAM):
            raise TritonModelException(
                f"metric {self._name!r}: a HISTOGRAM needs buckets, and no other kind takes them"
            )
        bounds = [] if buckets is None else [float(each) for each in buckets if each != math.inf]
        texts = {key: str(value) for key, value in (labels or {}).items()}
        handle = server().ask("series", name=self._name, labels=texts, buckets=bounds)
        return Metric(handle, self._kind)
