import pytest

from maxparity.patching import Patches


class Base:
    @staticmethod
    def answer():
        return 1


class Derived(Base):
    pass


def test_each_attribute_is_as_it_was_afterwards():
    with Patches() as patches:
        assert patches.set(Derived, "answer", staticmethod(lambda: 2))() == 1
        patches.set(Base, "answer", staticmethod(lambda: 3))
        assert (Derived().answer(), Base().answer()) == (2, 3)
    assert Derived().answer() == 1
    assert "answer" not in vars(Derived)


def test_a_mapping_is_as_it_was_afterwards():
    mapping = {"kept": 1, "changed": 2}
    with Patches() as patches:
        patches.update(mapping, {"changed": 3, "added": 4})
        assert mapping == {"kept": 1, "changed": 3, "added": 4}
    assert mapping == {"kept": 1, "changed": 2}


def test_a_name_that_the_library_has_dropped_is_an_error():
    with Patches() as patches, pytest.raises(AttributeError):
        patches.set(Base, "question", None)
