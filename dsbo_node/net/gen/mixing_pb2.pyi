from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("data", "epoch", "hello", "chunk", "stop_notice", "goodbye", "barrier_poll", "barrier_reply", "barrier_decision", "ping", "pong", "presence_report", "absence_report")
    DATA_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    STOP_NOTICE_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    BARRIER_POLL_FIELD_NUMBER: _ClassVar[int]
    BARRIER_REPLY_FIELD_NUMBER: _ClassVar[int]
    BARRIER_DECISION_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_REPORT_FIELD_NUMBER: _ClassVar[int]
    ABSENCE_REPORT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    epoch: int
    hello: Hello
    chunk: Chunk
    stop_notice: StopNotice
    goodbye: Goodbye
    barrier_poll: BarrierPoll
    barrier_reply: BarrierReply
    barrier_decision: BarrierDecision
    ping: bool
    pong: bool
    presence_report: PresenceReport
    absence_report: AbsenceReport
    def __init__(self, data: _Optional[bytes] = ..., epoch: _Optional[int] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., stop_notice: _Optional[_Union[StopNotice, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., barrier_poll: _Optional[_Union[BarrierPoll, _Mapping]] = ..., barrier_reply: _Optional[_Union[BarrierReply, _Mapping]] = ..., barrier_decision: _Optional[_Union[BarrierDecision, _Mapping]] = ..., ping: bool = ..., pong: bool = ..., presence_report: _Optional[_Union[PresenceReport, _Mapping]] = ..., absence_report: _Optional[_Union[AbsenceReport, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "sender", "recipient", "run_token", "user_token", "instance", "settings")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    RECIPIENT_FIELD_NUMBER: _ClassVar[int]
    RUN_TOKEN_FIELD_NUMBER: _ClassVar[int]
    USER_TOKEN_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    version: int
    sender: str
    recipient: str
    run_token: str
    user_token: str
    instance: str
    settings: _containers.RepeatedCompositeFieldContainer[Setting]
    def __init__(self, version: _Optional[int] = ..., sender: _Optional[str] = ..., recipient: _Optional[str] = ..., run_token: _Optional[str] = ..., user_token: _Optional[str] = ..., instance: _Optional[str] = ..., settings: _Optional[_Iterable[_Union[Setting, _Mapping]]] = ...) -> None: ...

class Setting(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: str
    def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("step", "channel", "total", "offset")
    STEP_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    step: int
    channel: str
    total: int
    offset: int
    def __init__(self, step: _Optional[int] = ..., channel: _Optional[str] = ..., total: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class StopNotice(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BarrierPoll(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BarrierReply(_message.Message):
    __slots__ = ("round",)
    ROUND_FIELD_NUMBER: _ClassVar[int]
    round: int
    def __init__(self, round: _Optional[int] = ...) -> None: ...

class BarrierDecision(_message.Message):
    __slots__ = ("round", "stop")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    round: int
    stop: bool
    def __init__(self, round: _Optional[int] = ..., stop: bool = ...) -> None: ...

class PresenceReport(_message.Message):
    __slots__ = ("name", "links", "inventory")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    INVENTORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    links: _containers.RepeatedScalarFieldContainer[str]
    inventory: FolderInventory
    def __init__(self, name: _Optional[str] = ..., links: _Optional[_Iterable[str]] = ..., inventory: _Optional[_Union[FolderInventory, _Mapping]] = ...) -> None: ...

class AbsenceReport(_message.Message):
    __slots__ = ("name", "peer")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    name: str
    peer: str
    def __init__(self, name: _Optional[str] = ..., peer: _Optional[str] = ...) -> None: ...

class FolderInventory(_message.Message):
    __slots__ = ("checkpoints", "result_round", "committed_round", "horizon", "has_taken_part", "term", "first_term", "commit_term", "settled_round", "own_result_round", "is_new_run")
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_ROUND_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_ROUND_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    HAS_TAKEN_PART_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    FIRST_TERM_FIELD_NUMBER: _ClassVar[int]
    COMMIT_TERM_FIELD_NUMBER: _ClassVar[int]
    SETTLED_ROUND_FIELD_NUMBER: _ClassVar[int]
    OWN_RESULT_ROUND_FIELD_NUMBER: _ClassVar[int]
    IS_NEW_RUN_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    result_round: int
    committed_round: int
    horizon: int
    has_taken_part: bool
    term: int
    first_term: int
    commit_term: int
    settled_round: int
    own_result_round: int
    is_new_run: bool
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., result_round: _Optional[int] = ..., committed_round: _Optional[int] = ..., horizon: _Optional[int] = ..., has_taken_part: bool = ..., term: _Optional[int] = ..., first_term: _Optional[int] = ..., commit_term: _Optional[int] = ..., settled_round: _Optional[int] = ..., own_result_round: _Optional[int] = ..., is_new_run: bool = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("round", "stamp", "lineage")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    round: int
    stamp: int
    lineage: CheckpointLineage
    def __init__(self, round: _Optional[int] = ..., stamp: _Optional[int] = ..., lineage: _Optional[_Union[CheckpointLineage, _Mapping]] = ...) -> None: ...

class CheckpointLineage(_message.Message):
    __slots__ = ("term", "members", "cut", "attempt", "is_last", "view_digests")
    TERM_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    VIEW_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    term: int
    members: _containers.RepeatedScalarFieldContainer[str]
    cut: _containers.RepeatedCompositeFieldContainer[Edge]
    attempt: int
    is_last: bool
    view_digests: _containers.RepeatedCompositeFieldContainer[ViewDigest]
    def __init__(self, term: _Optional[int] = ..., members: _Optional[_Iterable[str]] = ..., cut: _Optional[_Iterable[_Union[Edge, _Mapping]]] = ..., attempt: _Optional[int] = ..., is_last: bool = ..., view_digests: _Optional[_Iterable[_Union[ViewDigest, _Mapping]]] = ...) -> None: ...

class Edge(_message.Message):
    __slots__ = ("first", "second")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SECOND_FIELD_NUMBER: _ClassVar[int]
    first: str
    second: str
    def __init__(self, first: _Optional[str] = ..., second: _Optional[str] = ...) -> None: ...

class ViewDigest(_message.Message):
    __slots__ = ("first_round", "checksum")
    FIRST_ROUND_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    first_round: int
    checksum: int
    def __init__(self, first_round: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ("status", "failure")
    class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATUS_UNSPECIFIED: _ClassVar[Goodbye.Status]
        FINISHED: _ClassVar[Goodbye.Status]
        STOPPED: _ClassVar[Goodbye.Status]
        FAILED: _ClassVar[Goodbye.Status]
    STATUS_UNSPECIFIED: Goodbye.Status
    FINISHED: Goodbye.Status
    STOPPED: Goodbye.Status
    FAILED: Goodbye.Status
    STATUS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    status: Goodbye.Status
    failure: Failure
    def __init__(self, status: _Optional[_Union[Goodbye.Status, str]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "cause", "origin", "names_origin", "is_local")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RUN: _ClassVar[Failure.Kind]
        DIVERGENCE: _ClassVar[Failure.Kind]
        INPUT: _ClassVar[Failure.Kind]
        FIXABLE_TABLE: _ClassVar[Failure.Kind]
    RUN: Failure.Kind
    DIVERGENCE: Failure.Kind
    INPUT: Failure.Kind
    FIXABLE_TABLE: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    NAMES_ORIGIN_FIELD_NUMBER: _ClassVar[int]
    IS_LOCAL_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    cause: str
    origin: str
    names_origin: bool
    is_local: bool
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., cause: _Optional[str] = ..., origin: _Optional[str] = ..., names_origin: bool = ..., is_local: bool = ...) -> None: ...
