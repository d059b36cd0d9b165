"""Taking a file's host functions away, which needs no compiler."""

from tilejit.cpp.host_code import without_host_functions

KEPT = """#include <vector>
#define CHECK(x) do { if (x) { exit(1); } } while (0)
constexpr int twice(int n) { return 2 * n; }
struct Options { int size() { return 4; } };
const int table[] = {1, 2};
namespace outer {
__tile__ int helper(int n) { return n; }  // int main() {
extern "C" {
template <int N>
__tile_global__ void kernel(float* x) { if (N) { x[0] = '}'; } }
}
"""
HOST = """template <typename T>
static void fill(std::vector<T>& v, int n = 4) { puts("}"); }
"""
MAIN = "int main() {\n  kernel<4><<<1, 1>>>(nullptr);\n}\n"


def test_only_host_functions_go_and_every_line_keeps_its_number():
    text = f"{KEPT}{HOST}}}\n{MAIN}"
    found = without_host_functions(text)
    assert found.split() == f"{KEPT}}}".split()
    assert list(map(len, found.splitlines())) == list(map(len, text.splitlines()))
