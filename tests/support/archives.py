import io
import tarfile


def tar(members):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return sink.getvalue()
