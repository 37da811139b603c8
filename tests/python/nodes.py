"""Three hosts in network namespaces, which can be cut off."""

import contextlib

import pytest
from namespaces import Namespaces, NoNamespacesError, ip

NAMES = ["node1", "node2", "node3"]


class Nodes(Namespaces):
    def __init__(self, folder):
        super().__init__(folder, len(NAMES))

    def __enter__(self):
        try:
            return super().__enter__()
        except NoNamespacesError as error:
            pytest.skip(str(error))

    @contextlib.contextmanager
    def cut_off(self, name):
        ip("-n", self.hub, "link", "set", name, "nomaster")
        try:
            yield
        finally:
            ip("-n", self.hub, "link", "set", name, "master", "bridge0")
            for other in NAMES:
                ip("-n", self.prefix + other, "neighbour", "flush", "all")
