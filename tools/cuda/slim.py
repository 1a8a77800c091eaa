"""Cuts the CUDA library of onnxruntime-gpu down to one GPU generation, so that it packs into about 20 MiB.

`pack.py` uses it. Flash attention is left out, so ORT_DISABLE_FLASH_ATTENTION=1 must be set where the result runs.

No address in the library moves: what is left out becomes zeros, which xz squeezes to nothing. A module that is left
out keeps one tiny entry for another GPU, so launching one of its kernels should fail with "no kernel image".
"""

from __future__ import annotations

import collections
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard

FAT_BINARY = struct.pack("<I", 0xBA55ED50)
ELF_64 = b"\x7fELF\x02\x01"
EM_CUDA = 190
# Kernels of ops for language models (experts, paged or quantised attention, packed weights), which modelio never emits.
# And flash attention, which is for float16 only and takes 15 MiB.
UNUSED = re.compile(
    rb"GemmUniversal|MoeFCGemm|GemmFpAIntB|fused_moe|onnxruntime3llm|deep_gemm|kernel_mha|QMoE|gated_delta_net"
    rb"|masked_multihead_attention|BeamSearch|KeyCacheExpansion|MatMulFloat(?:Int[24]|8b)|PagedXqa"
    rb"|_(?:moe_packed|matmul_packed|(?:dynamic_)?sparse_\w*attention|linear_attention|hyper_connection|causal_conv)"
    rb"|flash_fwd"
)


class Entry(NamedTuple):
    """A module's code for one GPU generation, with its header."""

    arch: int
    data: bytes


class Module(NamedTuple):
    """A fat binary: the kernels of one source file."""

    position: int
    body: slice
    entries: list[Entry]


def sections(elf: bytes | bytearray) -> dict[bytes, tuple[int, int]]:
    """Name to offset and size."""
    (table,) = struct.unpack_from("<Q", elf, 40)
    step, count, names_row = struct.unpack_from("<3H", elf, 58)
    rows = [struct.unpack_from("<I20xQQ", elf, table + n * step) for n in range(count)]
    names = rows[names_row][1]
    return {bytes(elf[names + name : elf.index(0, names + name)]): (offset, size) for name, offset, size in rows}


def modules(library: bytearray) -> Iterator[Module]:
    position, size = sections(library)[b".nv_fatbin"]
    end = position + size
    while (position := library.find(FAT_BINARY, position, end)) >= 0:
        header, size = struct.unpack_from("<HQ", library, position + 6)
        at, entries = position + header, []
        while at < position + header + size:
            entry_header, payload, arch = struct.unpack_from("<IQ12xI", library, at + 4)
            entries.append(Entry(arch, bytes(library[at : at + entry_header + payload])))
            at += entry_header + payload
        yield Module(position, slice(position + header, at), entries)
        position = at


def kernel_names(entry: Entry) -> list[bytes]:
    header, packed = struct.unpack_from("<I8xI", entry.data, 4)
    (size,) = struct.unpack_from("<Q", entry.data, 56)
    cubin = zstandard.decompress(entry.data[header : header + packed], size) if packed else entry.data[header:]
    return [name.removeprefix(b".text.") for name in sections(cubin) if name.startswith(b".text.")]


def is_wanted(entry: Entry) -> bool:
    """A module goes only if most of its kernels are of an unused family."""
    names = kernel_names(entry)
    unused = [name for name in names if UNUSED.search(name)]
    return 2 * len(unused) <= len(names)


def slim_modules(library: bytearray, arch: int) -> None:
    found = list(modules(library))
    foreign = (entry.data for module in found for entry in module.entries if entry.arch // 10 != arch // 10)
    filler = min(foreign, key=len)
    kept = 0
    for module in found:
        wanted = b"".join(entry.data for entry in module.entries if entry.arch == arch and is_wanted(entry))
        body, room = wanted or filler, module.body.stop - module.body.start
        kept += len(wanted)
        if len(body) <= room:
            library[module.body] = body.ljust(room, b"\0")
            struct.pack_into("<Q", library, module.position + 8, len(body))
    if not kept:
        raise SystemExit(f"The wheel has no code for sm_{arch}.")
    print(f"{len(found)} modules; {kept / 2**20:.1f} MiB of sm_{arch} code kept")


def drop_loose_cubins(library: bytearray, arch: int) -> None:
    """TensorRT's fused attention lies in .rodata as plain cubins, one for each older generation."""
    position, size = sections(library)[b".rodata"]
    end = position + size
    dropped: collections.Counter[int] = collections.Counter()
    while (position := library.find(ELF_64, position + 1, end)) >= 0:
        abi_version, machine, programs, table, flags = struct.unpack_from("<B9xH12xQQI", library, position + 8)
        program_size, program_count, row_size, row_count = struct.unpack_from("<4H", library, position + 54)
        generation = (flags >> 8 if abi_version >= 8 else flags) & 255
        length = max(programs + program_size * program_count, table + row_size * row_count)
        if machine == EM_CUDA and generation != arch and position + length <= end:
            library[position : position + length] = bytes(length)
            dropped[generation] += length
    print("bytes of loose cubins dropped, by generation:", dict(dropped))


def slim(provider: Path, arch: int) -> None:
    """Rewrite libonnxruntime_providers_cuda.so in place. `arch` is the compute capability, such as 90."""
    library = bytearray(provider.read_bytes())
    slim_modules(library, arch)
    drop_loose_cubins(library, arch)
    provider.write_bytes(library)
