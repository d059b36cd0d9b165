"""The Windows functions that Python's own library does not reach. Import it only there."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint32, c_void_p, c_wchar_p
from typing import Any

assert sys.platform == "win32"

kernel32, advapi32 = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("advapi32")
ucrt = ctypes.CDLL("ucrtbase")
kernel32.GetCurrentProcess.restype = c_void_p
# A search of the whole process may find these in another C library, with a heap of its own.
_FROM_UCRT = """
    malloc calloc realloc free _aligned_malloc _aligned_free memcpy memmove memset
    __stdio_common_vsprintf ceil ceilf floor floorf fma fmaf fmod fmodf nearbyint nearbyintf
    rint rintf trunc truncf
"""
_STANDARD_PRINTF = 2 | 32  # snprintf's result, and its rounding, as C has them
_ROUNDING_AND_SUBNORMALS = 0x0300_0300
_OWNER_AND_ACL, _FILE, _TOKEN_QUERY, _TOKEN_USER = 5, 1, 8, 1
_ALLOWED, _INHERIT_ONLY = 0, 8
# To write, append, delete a child, delete, or change the rights or the owner; and the generic ones.
_CHANGES = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000
_ADMINISTRATORS = ("S-1-5-18", "S-1-5-32-544", "S-1-3-4")  # the system, its admins, "the owner"


@functools.cache
def c_functions() -> dict[str, int]:
    found = ((name, getattr(ucrt, name, None)) for name in _FROM_UCRT.split())
    return {name: ctypes.cast(each, c_void_p).value for name, each in found if each}


def snprintf(buffer: Any, size: int, format: bytes, value: Any) -> int:
    """The library has only the form that takes a `va_list`, which here is an array of words."""
    options, words = ctypes.c_uint64(_STANDARD_PRINTF), bytes(value).ljust(8, b"\0")
    return ucrt.__stdio_common_vsprintf(options, buffer, c_size_t(size), format, None, words)


@contextlib.contextmanager
def default_float_state() -> Iterator[None]:
    saved = c_uint32()
    ucrt._controlfp_s(byref(saved), 0, 0)
    try:
        ucrt._controlfp_s(byref(c_uint32()), 0, _ROUNDING_AND_SUBNORMALS)
        yield
    finally:
        ucrt._controlfp_s(byref(c_uint32()), saved, _ROUNDING_AND_SUBNORMALS)


def physical_bytes() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
    kernel32.GlobalMemoryStatusEx(status)
    return status[1]


def allowed_cpus() -> int | None:
    """None if the process spans groups of processors."""
    own, everyone = c_size_t(), c_size_t()
    process = c_void_p(kernel32.GetCurrentProcess())
    kernel32.GetProcessAffinityMask(process, byref(own), byref(everyone))
    return own.value.bit_count() or None


def _sid_text(sid: int | None) -> str:
    text = c_wchar_p()
    advapi32.ConvertSidToStringSidW(c_void_p(sid), byref(text))
    found = text.value or ""
    kernel32.LocalFree(text)
    return found


@functools.cache
def _trusted() -> set[str]:
    token, user = c_void_p(), (c_void_p * 32)()
    advapi32.OpenProcessToken(c_void_p(kernel32.GetCurrentProcess()), _TOKEN_QUERY, byref(token))
    advapi32.GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(c_uint32()))
    kernel32.CloseHandle(token)
    return {_sid_text(user[0]), *_ADMINISTRATORS}


def is_private(path: str) -> bool:
    """Whether its owner, and all who may change it, are this user or administrators."""
    owner, rules, descriptor, rule = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    parts = byref(owner), None, byref(rules), None, byref(descriptor)
    if error := advapi32.GetNamedSecurityInfoW(path, _FILE, _OWNER_AND_ACL, *parts):
        raise ctypes.WinError(error)
    try:
        if not rules:  # with no list at all, everyone may do anything
            return False
        writers, number = {_sid_text(owner.value)}, 0
        while advapi32.GetAce(rules, number, byref(rule)):
            kind, flags, _, rights = struct.unpack("<BBHI", ctypes.string_at(rule, 8))
            if kind == _ALLOWED and rights & _CHANGES and not flags & _INHERIT_ONLY:
                writers.add(_sid_text(rule.value + 8))
            number += 1
        return writers <= _trusted()
    finally:
        kernel32.LocalFree(descriptor)
