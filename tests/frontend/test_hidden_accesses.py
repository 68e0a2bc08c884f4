"""Memory that the source does not seem to touch or change, and declarations that macros hide."""

import pytest

from loaded import File
from raceproof.ir import instructions as ins

PRINTING = {
    'printf("%s %d", n ? "yes" : "no", n);': 0,
    'char own[2] = {char(n), 0}; printf("%s", own);': 1,
    'printf("100%%s %p", text);': 0,
    'printf("%*d %.*s %s", n, n, n, text, "end");': 1,
    'for (int k = 0; k < n; k++) if (k & 1) printf("%s%s", text + k, n ? "" : text);': 2,
    "printf(text);": 1,
}
FILE = File(
    """
    struct Made { int x; __device__ Made() : x(1) {} };
    #define DECLARE(name) __shared__ Made name
    #define PAIR(first, second) __shared__ Made first##_one[2]; \\
        DECLARE(second);
    #define FIXED __shared__ Made fixed
    __global__ void declared(int n) {
        DECLARE(a);
        PAIR(b, c);
        FIXED;
        __shared__ Made d, e[2];
        a.x = b_one[n].x = c.x = fixed.x = d.x = e[n].x = n;
    }

    struct Cache { int size; mutable int last; };
    __device__ const Cache cache = {4, 0}, table[2] = {{1, 2}, {3, 4}};
    __global__ void caching(int *out, int n) { *out = cache.last + table[n].size; cache.last = n; }
    __global__ void formats(char *text, int n) { printf(n ? "%s" : "%p", text); }

    __device__ void helper(int *out, int k) { k++; out[k] = 0; }
    __global__ void calling(int *out, int k) { helper(out, k + 1); }
    """
    + "".join(f"__global__ void k{number}(char *text, int n) {{ {body} }}\n" for number, body in enumerate(PRINTING))
)


@pytest.mark.parametrize(("number", "strings"), list(enumerate(PRINTING.values())))
def test_printf_reads_all_strings_but_literals(number, strings):
    assert [type(each) for each in FILE.all(f"k{number}", ins.Load, ins.Unmodelled)] == [ins.Load] * strings


def test_a_format_that_is_not_known_might_read_any_pointer():
    (refusal,) = FILE.all("formats", ins.Unmodelled)
    assert "format that is not a literal" in refusal.reason


def test_shared_objects_with_constructors_may_come_from_macros():
    sizes = {each.name: each.size for each in FILE["declared"].allocations if each.space == "shared"}
    assert sizes == {"a": 4, "b_one": 8, "c": 4, "fixed": 4, "d": 4, "e": 8}


def test_a_const_object_that_is_written_is_ordinary_memory():
    found = {each.name: each for each in FILE["caching"].allocations}
    assert (found["cache"].space, found["cache"].immutable, found["table"].immutable) == ("global", False, True)
    assert "i32 load @cache+4" in FILE.shown("caching", ins.Load)


def test_an_argument_belongs_to_the_callee():
    depths = [len(bind.location.stack) for bind in FILE.all("calling", ins.Bind) if bind.name == "k"]
    assert depths == [0, 1, 1]
