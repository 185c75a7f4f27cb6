"""Copies the keyspace's objects through borrowed references."""

from cpython.ref cimport Py_INCREF

from server.core.types._stream_node cimport Node

from types import MemberDescriptorType


cdef extern from "structmember.h":
    ctypedef struct PyMemberDef:
        Py_ssize_t offset


cdef extern from "Python.h":
    ctypedef struct PyMemberDescrObject:
        PyMemberDef* d_member

    void* Py_TYPE(PyObject* value)
    bint PyDict_Next(PyObject* mapping, Py_ssize_t* position, PyObject** key, PyObject** value)
    Py_ssize_t PySequence_Fast_GET_SIZE(PyObject* sequence)
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)
    object PyNumber_Add(PyObject* a, object b)

cdef dict offsets_by_class = {}


cdef Py_ssize_t slot_offset(object descriptor) except -1:
    if type(descriptor) is not MemberDescriptorType:
        raise TypeError(f"{descriptor!r} is not one of a class's __slots__")
    return (<PyMemberDescrObject*>descriptor).d_member.offset


cdef inline PyObject** slot_in(PyObject* owner, Py_ssize_t offset) noexcept:
    return <PyObject**>(<char*>owner + offset)


cdef object clone(PyObject* original):
    """Makes a deep copy of plain data without cycles. Objects of any other class are shared."""
    cdef Py_ssize_t position = 0
    cdef PyObject* key
    cdef PyObject* value
    kind = <object>Py_TYPE(original)
    if kind is bytes:
        return copy_of(original)
    if kind is int:
        return PyNumber_Add(original, 0)
    if kind is list or kind is tuple:
        items = []
        for position in range(PySequence_Fast_GET_SIZE(original)):
            items.append(clone(PySequence_Fast_ITEMS(original)[position]))
        return items if kind is list else tuple(items)
    if kind is dict:
        made = {}
        while PyDict_Next(original, &position, &key, &value):
            made[clone(key)] = clone(value)
        return made
    if kind is Node:
        return (<Node>original).duplicate()
    if not (offsets := offsets_in(kind)):
        return <object>original
    made = kind.__new__(kind)
    for position in offsets:
        if slot_in(original, position)[0] != NULL:
            part = clone(slot_in(original, position)[0])
            Py_INCREF(part)
            slot_in(<PyObject*>made, position)[0] = <PyObject*>part
    return made


cdef list offsets_in(object kind):
    """Returns no offsets unless the class's instances consist only of `__slots__`."""
    if kind not in offsets_by_class:
        classes = [vars(each) for each in kind.__mro__[:-1]]
        offsets_by_class[kind] = offsets = []
        if all(["__slots__" in members for members in classes]):
            for members in classes:
                offsets += [slot_offset(members[name]) for name in members["__slots__"]]
    return offsets_by_class[kind]
