"""What CRIU says to its page server in one dump."""

import struct

PAGE = 4096
IN_PARENT, LAZY, PRESENT = 1, 2, 4


def dump(sock, processes, *, layout="IIQQ", kind=1, flags=PRESENT | LAZY):
    """Each process has runs: an address, with its bytes or else its count of unchanged pages.

    Returns the ids for which the server has an earlier round."""

    def command(word, image=0, pages=0, address=0):
        sock.sendall(struct.pack(layout, word, pages, address, image << 8 | kind))

    known = []
    for pid, runs in processes.items():
        command(5, pid)
        early = sock.recv(4)
        command(4, pid)
        known += [pid] * (sock.recv(1) == b"\1" and early == struct.pack("i", 1))
        for address, content in runs:
            if isinstance(content, int):
                command(IN_PARENT << 16 | 6, pid, content, address)
            else:
                command(flags << 16 | 6, pid, len(content) // PAGE, address)
                sock.sendall(content)
    command(0x1024)
    if sock.recv(4) != bytes(4):
        raise ConnectionError("The page server hung up.")
    return known
