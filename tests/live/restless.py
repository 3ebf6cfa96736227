"""restless.py FILE keeps changing memory of every kind, and checks all of it once `finish` appears."""

import ctypes
import mmap
import os
import random
import socket
import sys
import time

PAGE, PAGES = 4096, 768
chance = random.Random(1)


class Area:
    """Each page starts with a mark, which is also kept in a list. Only the last third keeps changing."""

    def __init__(self, fd=-1, flags=mmap.MAP_PRIVATE):
        self.memory, self.marks = mmap.mmap(fd, PAGES * PAGE, flags=flags), [bytes(8)] * PAGES
        for page in range(PAGES):
            self.write(page)

    def write(self, page):
        self.memory[page * PAGE : page * PAGE + 8] = self.marks[page] = chance.randbytes(8)

    def drop(self, page):
        self.memory.madvise(mmap.MADV_DONTNEED, page * PAGE, PAGE)
        self.marks[page] = bytes(8)

    def marks_found(self):
        return [self.memory[page * PAGE : page * PAGE + 8] for page in range(PAGES)]


def some_page():
    return chance.randrange(PAGES * 2 // 3, PAGES)


os.ftruncate(unnamed := os.memfd_create("area"), PAGES * PAGE)
os.memfd_create("empty")
private, replaced, locked = Area(), Area(), Area()
shared = [Area(flags=mmap.MAP_SHARED), Area(unnamed, mmap.MAP_SHARED)]
with open(sys.argv[1], "r+b") as file:
    call = ctypes.CDLL(None).mmap  # Python's own would keep a descriptor
    call.restype = ctypes.POINTER(ctypes.c_char)
    on_file = call(None, PAGE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), 0)
assert ctypes.CDLL(None).mlock(ctypes.byref(ctypes.c_char.from_buffer(locked.memory)), PAGES * PAGE) == 0
# More than one message to the keeper can carry.
files = [os.open(__file__, os.O_RDONLY) for _ in range(300)]
for position, fd in enumerate(files):
    os.lseek(fd, position, os.SEEK_SET)
ours, theirs = socket.socketpair()
ours.sendall(b"unread")

# A child doesn't inherit the lock, and shares the private pages until one of the two writes.
is_parent, step = os.fork(), 0
while not os.path.exists("finish"):
    for area in (private, locked, *(shared if is_parent else ())):
        area.write(some_page())
    private.drop(some_page())
    if (step := step + 1) % 10 == 0:
        replaced = Area()
    if is_parent:
        os.write(1, f"step {step}\n".encode())
    time.sleep(0.2)

for area in (private, replaced, locked, *(shared if is_parent else ())):
    assert area.marks_found() == area.marks
if is_parent:
    assert [os.lseek(fd, 0, os.SEEK_CUR) for fd in files] == list(range(300))
    assert (theirs.recv(99), os.wait()[1]) == (b"unread", 0)
    on_file[0] = b"w"
    print("intact")
