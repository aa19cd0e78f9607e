from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("wait",)
    WAIT_FIELD_NUMBER: _ClassVar[int]
    wait: bool
    def __init__(self, wait: bool = ...) -> None: ...

class StatusReply(_message.Message):
    __slots__ = ("name", "phase", "round", "rounds", "waiting_for", "absent", "wait_reason", "latest_evaluation", "saved")
    class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[StatusReply.Phase]
        LOADING: _ClassVar[StatusReply.Phase]
        CONNECTING: _ClassVar[StatusReply.Phase]
        RUNNING: _ClassVar[StatusReply.Phase]
        WAITING: _ClassVar[StatusReply.Phase]
        AWAY: _ClassVar[StatusReply.Phase]
        STOPPING: _ClassVar[StatusReply.Phase]
        FINISHED: _ClassVar[StatusReply.Phase]
        STOPPED: _ClassVar[StatusReply.Phase]
        FAILED: _ClassVar[StatusReply.Phase]
    UNKNOWN: StatusReply.Phase
    LOADING: StatusReply.Phase
    CONNECTING: StatusReply.Phase
    RUNNING: StatusReply.Phase
    WAITING: StatusReply.Phase
    AWAY: StatusReply.Phase
    STOPPING: StatusReply.Phase
    FINISHED: StatusReply.Phase
    STOPPED: StatusReply.Phase
    FAILED: StatusReply.Phase
    NAME_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    WAIT_REASON_FIELD_NUMBER: _ClassVar[int]
    LATEST_EVALUATION_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    name: str
    phase: StatusReply.Phase
    round: int
    rounds: int
    waiting_for: _containers.RepeatedScalarFieldContainer[str]
    absent: _containers.RepeatedScalarFieldContainer[str]
    wait_reason: str
    latest_evaluation: Evaluation
    saved: SavedProgress
    def __init__(self, name: _Optional[str] = ..., phase: _Optional[_Union[StatusReply.Phase, str]] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., waiting_for: _Optional[_Iterable[str]] = ..., absent: _Optional[_Iterable[str]] = ..., wait_reason: _Optional[str] = ..., latest_evaluation: _Optional[_Union[Evaluation, _Mapping]] = ..., saved: _Optional[_Union[SavedProgress, _Mapping]] = ...) -> None: ...

class Evaluation(_message.Message):
    __slots__ = ("round", "metrics")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ROUND_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    round: int
    metrics: _containers.ScalarMap[str, float]
    def __init__(self, round: _Optional[int] = ..., metrics: _Optional[_Mapping[str, float]] = ...) -> None: ...

class SavedProgress(_message.Message):
    __slots__ = ("checkpoint", "has_result", "absent", "is_outdated")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    HAS_RESULT_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    IS_OUTDATED_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    has_result: bool
    absent: _containers.RepeatedScalarFieldContainer[str]
    is_outdated: bool
    def __init__(self, checkpoint: _Optional[int] = ..., has_result: bool = ..., absent: _Optional[_Iterable[str]] = ..., is_outdated: bool = ...) -> None: ...
