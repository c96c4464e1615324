"""Downloads that carry on where they stopped, and zip files that are not trusted."""

import shutil
import stat
import time
import zlib
from fnmatch import fnmatchcase
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

import httpx

from raycap.models.errors import RaycapError
from raycap.pipelines import storage
from raycap.pipelines.data.threads import in_threads
from raycap.pipelines.progress import progress

_MB = 10**6
_PAUSES = (0, 1, 4)  # seconds before each try in a row that brings nothing new
_MOST_GROWTH = 50  # times the archive's size; JSON grows less than tenfold, and photos not at all


def download(url: str, target: Path) -> None:
    """`target` appears when it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, version = target.with_suffix(".partial"), target.with_suffix(".version")
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            _continue(url, partial, version)
            break
        except httpx.HTTPError as error:
            reached = partial.stat().st_size
            failures, furthest = (0, reached) if reached > furthest else (failures + 1, furthest)
            refused = isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error
            if refused or failures == len(_PAUSES):
                cause = str(error).partition("\n")[0] or type(error).__name__
                raise RaycapError(
                    f"Can't download {url}: {cause}. Run this again to resume, or fetch the file "
                    f"yourself and save it as {target}."
                ) from None
            time.sleep(_PAUSES[failures])
    partial.replace(target)
    version.unlink(missing_ok=True)


def _continue(url: str, partial: Path, version: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    have = partial.stat().st_size
    if have and version.exists() and (known := version.read_text()):
        # A server whose file has changed since sends all of the new one.
        headers |= {"Range": f"bytes={have}-", "If-Range": known}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # there is no more
        if response.raise_for_status().status_code != httpx.codes.PARTIAL_CONTENT:
            have = partial.write_bytes(b"")
            version.write_text(
                response.headers.get("ETag", response.headers.get("Last-Modified", ""))
            )
        rest = int(response.headers.get("Content-Length", 0))
        _check_room(partial.parent, rest)
        with (
            progress(f"{partial.stem} (MB)", (have + rest) // _MB) as advance,
            partial.open("ab") as file,
        ):
            shown = 0
            for chunk in response.iter_bytes():
                have += file.write(chunk)
                advance(have // _MB - shown)
                shown = have // _MB


def unpack(archive: Path, wanted: str, folder: str) -> None:
    """Only the files that match `wanted`, and are not there yet. A bad archive is deleted."""
    try:
        with ZipFile(archive) as zipped:
            members = [m for m in zipped.infolist() if _is_wanted(m, wanted)]
            _check_members(members, archive.stat().st_size, wanted)
            there = {(file.address, file.size) for file in storage.list_files(folder)}
            places = [(storage.join(folder, member.filename), member) for member in members]
            places = [(to, member) for to, member in places if (to, member.file_size) not in there]
            if storage.is_local(folder):
                _check_room(Path(folder), sum(member.file_size for _, member in places))

            def write(place: tuple[str, ZipInfo]) -> None:
                with zipped.open(place[1]) as member, storage.writing(place[0]) as file:
                    shutil.copyfileobj(member, file)

            for _ in in_threads(f"Unpacking {archive.name}", write, places):
                pass
    except (BadZipFile, EOFError, zlib.error) as error:
        archive.unlink()
        raise RaycapError(
            f"Can't unpack {archive.name}: {error}. It is deleted; run this again to download it."
        ) from None


def _is_wanted(member: ZipInfo, wanted: str) -> bool:
    return fnmatchcase(member.filename, wanted) and not member.filename.startswith("__MACOSX/")


def _check_members(members: list[ZipInfo], archive_size: int, wanted: str) -> None:
    if not members:
        raise BadZipFile(f"it holds no {wanted}")
    for member in members:
        name = member.filename
        if {"", ".."} & set(name.split("/")) or {"\\", ":"} & set(name):
            raise BadZipFile(f"{name!r} leads out of its folder")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise BadZipFile(f"{name!r} is a link")
    if (size := sum(member.file_size for member in members)) > _MOST_GROWTH * archive_size:
        raise BadZipFile(f"it would grow to {size:,} bytes")


def _check_room(folder: Path, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise RaycapError(
            f"{folder} needs {size // _MB:,} MB, and has {free // _MB:,} MB free. Make room, or "
            "set RAYCAP_HOME to a larger disk."
        )
