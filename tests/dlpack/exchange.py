"""Exchanges tensors with NumPy through DLPack, and with PyTorch if that is installed.

The argument is the path of this folder's library. `scripts/check-dlpack` builds it and runs this.
"""

import ctypes
import importlib.util
import sys
import unittest
import weakref
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p, py_object
from typing import Any, TypeAlias

import numpy as np

#: A type or a function of ctypes, or an array of either library.
Foreign: TypeAlias = Any

LIBRARY = ctypes.CDLL(sys.argv.pop(1))
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED_NAMES = {True: b"used_dltensor_versioned", False: b"used_dltensor"}


def function(library: ctypes.CDLL, name: str, result: Foreign, *arguments: Foreign) -> Foreign:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


capsule_pointer = function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = function(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)
new_capsule = function(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
last_error = function(LIBRARY, "last_error", c_char_p)
import_tensor = function(LIBRARY, "import_tensor", c_void_p, c_void_p, c_bool)
export_tensor = function(LIBRARY, "export_tensor", c_void_p, c_void_p, c_bool)
transposed_product = function(LIBRARY, "transposed_product", c_void_p, c_void_p, c_void_p)
set_to_one = function(LIBRARY, "set_to_one", c_void_p, c_void_p)
release = function(LIBRARY, "release", None, c_void_p)
used_bytes = function(LIBRARY, "used_bytes", c_size_t)


def checked(pointer: int | None) -> int:
    if pointer is None:
        raise BufferError(last_error().decode())
    return pointer


class Ours:
    """One of the layer's tensors, which other libraries take through `from_dlpack`."""

    def __init__(self, handle: int | None, is_versioned: bool = True) -> None:
        self.handle, self.is_versioned = checked(handle), is_versioned
        weakref.finalize(self, release, handle)

    @classmethod
    def of(cls, array: Foreign, is_versioned: bool = True) -> "Ours":
        capsule = array.__dlpack__(max_version=(1, 0) if is_versioned else None)
        record = capsule_pointer(capsule, NAMES[is_versioned])
        ours = cls(import_tensor(record, is_versioned), is_versioned)
        # The new name tells the capsule that the record is no longer its to delete.
        rename_capsule(capsule, USED_NAMES[is_versioned])
        return ours

    def __dlpack__(self, **_options: object) -> object:
        record = checked(export_tensor(self.handle, self.is_versioned))
        return new_capsule(record, NAMES[self.is_versioned], None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


class WithNumPy(unittest.TestCase):
    def test_every_type_and_view_comes_back_as_the_same_memory(self) -> None:
        for dtype in ("float32", "float16", "int32", "int64", "bool"):
            whole = (np.arange(60) % 7).astype(dtype).reshape(3, 4, 5)
            views = [whole, whole.T, whole[1:, ::2, 1:4], whole[2, 3, 4, ...], whole[:, :0]]
            for view, is_versioned in [(it, kind) for it in views for kind in (True, False)]:
                back = np.from_dlpack(Ours.of(view, is_versioned))
                np.testing.assert_array_equal(back, view, strict=True)
                self.assertTrue(view.size == 0 or back.ctypes.data == view.ctypes.data)
        self.assertEqual(used_bytes(), 0)

    def test_a_product_of_its_arrays_is_read_where_the_layer_left_it(self) -> None:
        a, b = np.random.default_rng(0).standard_normal((2, 70, 70), dtype="float32")
        ours = [Ours.of(a[1:, 3:]), Ours.of(b.T[3:])]
        product = np.from_dlpack(Ours(transposed_product(ours[0].handle, ours[1].handle)))
        np.testing.assert_allclose(product, (a[1:, 3:] @ b.T[3:]).T, atol=1e-4)
        self.assertGreaterEqual(used_bytes(), product.nbytes)
        del product
        self.assertEqual(used_bytes(), 0)

    def test_a_write_shows_through_and_the_array_lives_as_long_as_the_tensor(self) -> None:
        for is_versioned in (True, False):
            array = np.zeros(5, "float32")
            ours, alive = Ours.of(array[1::2], is_versioned), weakref.ref(array)
            checked(set_to_one(ours.handle))
            self.assertEqual(array.tolist(), [0, 1, 0, 1, 0])
            del array
            self.assertIsNotNone(alive())
            del ours
            self.assertIsNone(alive())

    def test_read_only_stays_read_only_both_ways(self) -> None:
        array = np.zeros(3, "float32")
        array.flags.writeable = False
        ours = Ours.of(array)
        with self.assertRaisesRegex(BufferError, "read-only"):
            checked(set_to_one(ours.handle))
        self.assertFalse(np.from_dlpack(ours).flags.writeable)

    def test_what_the_layer_cannot_take_is_refused_and_still_freed(self) -> None:
        refused = {
            "got f64": np.zeros(2),
            "got u8": np.zeros(2, "uint8"),
            "no negative one": np.zeros(2, "float32")[::-1],
            "at most 8": np.zeros([1] * 9, "float32"),
        }
        for words, array in refused.items():
            references = sys.getrefcount(array)
            with self.assertRaisesRegex(BufferError, words):
                Ours.of(array)
            self.assertEqual(sys.getrefcount(array), references)


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
class WithPyTorch(unittest.TestCase):
    def test_bf16_goes_both_ways(self) -> None:
        import torch

        for is_versioned in (True, False):
            a, b = torch.arange(24).bfloat16().reshape(2, 3, 4) % 5
            ours = [Ours.of(a, is_versioned), Ours.of(b.T, is_versioned)]
            self.assertEqual(torch.from_dlpack(ours[1]).data_ptr(), b.data_ptr())
            handle = transposed_product(ours[0].handle, ours[1].handle)
            self.assertTrue(torch.equal(torch.from_dlpack(Ours(handle, is_versioned)), b @ a.T))
        self.assertEqual(used_bytes(), 0)


if __name__ == "__main__":
    unittest.main()
