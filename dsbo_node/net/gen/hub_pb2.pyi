from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Segment(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Departure(_message.Message):
    __slots__ = ("has_failed",)
    HAS_FAILED_FIELD_NUMBER: _ClassVar[int]
    has_failed: bool
    def __init__(self, has_failed: bool = ...) -> None: ...
