import ctypes
import ctypes.util
import gc
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilejit
from tests.support import ROOT
from tests.support.ir_kernels import ENDLESS, TURNS, adder, check_adder, compiled
from tests.support.platforms import IS_WINDOWS
from tilejit import settings
from tilejit.system.cpu import cpu_quota


@pytest.fixture(autouse=True)
def four_threads():
    tilejit.set_num_threads(4)
    yield
    tilejit.set_num_threads(None)


def start(code):
    script = (
        "import tilejit, numpy as np\nfrom tests.support.ir_kernels import *\n"
        + textwrap.dedent(code)
    )
    environment = {**os.environ, "TILEJIT_NUM_THREADS": "4"}
    return subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, env=environment,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
    )  # fmt: skip


def output_of(process):
    try:
        text, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, text
    return text


@pytest.mark.parametrize("blocks", [1, 100_000])
def test_ctrl_c_stops_an_endless_kernel_and_the_next_launch_works(blocks):
    process = start(f"""
        import signal, threading
        kernel = compiled(ENDLESS)
        launch = kernel.bind({blocks}, (), progress=lambda *_: print("running", flush=True))
        if {IS_WINDOWS}:  # where a console's Ctrl-C also arrives on a thread of its own
            kernel.launch(0)
            threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            kernel.run(launch)
        except KeyboardInterrupt:
            check_adder(adder())
            print("recovered")
    """)
    assert process.stdout.readline() == "running\n"
    if not IS_WINDOWS:
        process.send_signal(signal.SIGINT)
    assert output_of(process).endswith("recovered\n")


def test_a_signal_handler_that_returns_leaves_the_kernel_running():
    process = start("""
        import signal, threading
        turn = np.array([-1], np.int32)
        def release(*_):
            check_adder(adder())  # a launch inside a launch
            turn[0] = 0
        kernel = compiled(TURNS)
        kernel.launch(0, turn, -1)
        signal.signal(signal.SIGTERM, release)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
        kernel.launch(3, turn, -1)
        print(turn[0])
    """)
    assert output_of(process) == "3\n"


@pytest.mark.parametrize("blocks", [1, 100_000])
def test_a_timeout_stops_an_endless_kernel(blocks):
    kernel = compiled(ENDLESS)
    with pytest.raises(tilejit.KernelError, match=r"stopped after 0\.1 seconds"):
        kernel.run(kernel.bind(blocks, (), timeout=0.1))
    check_adder(adder())


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_block_that_waits_for_an_earlier_one_makes_progress(threads):
    tilejit.set_num_threads(threads)
    turn = np.zeros(1, np.int32)
    compiled(TURNS).launch(300, turn, -1)
    assert turn[0] == 300


def test_a_failure_releases_the_blocks_that_wait_for_it():
    with pytest.raises(tilejit.KernelError, match=r"k\.mlir:9:3: .*block \(150, 0, 0\): gave up"):
        compiled(TURNS).launch(300, np.zeros(1, np.int32), 150)


def test_the_lowest_failing_block_is_reported_whatever_the_threads():
    kernel, x = adder(), np.zeros(1 << 20, np.float32)
    for _ in range(20):
        with pytest.raises(tilejit.KernelError, match=r"block \(7812, 0, 0\) writes .* 'out'"):
            kernel.launch(x.size // 64, x, np.zeros(500_000, np.float32), x.size)


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 70])
def test_every_block_runs_once_however_they_are_shared(threads, monkeypatch):
    monkeypatch.setenv("TILEJIT_DISABLE", "resize-blocks")
    tilejit.set_num_threads(threads)
    kernel = adder()
    for blocks in (1, 2, 150, 1001, 4099, 30_011):
        x = np.zeros(blocks * 64 + 64, np.float32)
        kernel.launch(blocks, x, x, x.size)
        np.testing.assert_array_equal(x, np.arange(x.size) < blocks * 64)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_short_launches_are_shared_only_in_a_quick_run():
    process = start("""
        import os, time
        import numpy as np
        from tilejit.lowering import abi
        abi.WORK_TO_SHARE_AWAKE = 1
        tilejit.set_num_threads(2)
        kernel, x = adder(), np.zeros(1 << 14, np.float32)
        counts = []
        for pause, launches in [(0.01, 1), (0.01, 10), (0, 1000)]:
            for _ in range(launches):
                kernel.launch(256, x, x, x.size)
                if pause:
                    time.sleep(pause)
            counts.append(len(os.listdir("/proc/self/task")))
        print(*np.diff(counts), *np.unique(x))
    """)
    assert output_of(process).split() == ["0", "1", "1011.0"]


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_all_blocks_below_one_that_fails_have_run(threads):
    tilejit.set_num_threads(threads)
    kernel, x = adder(), np.zeros(1 << 20, np.float32)
    for failing in (1, 5000, 8192, 16_383):
        out = np.zeros(failing * 64, np.float32)
        with pytest.raises(tilejit.KernelError, match=rf"block \({failing}, 0, 0\) writes"):
            kernel.launch(x.size // 64, x, out, x.size)
        assert out.all()


def test_many_python_threads_compile_and_launch_at_once():
    shared = adder()

    def work(number):
        check_adder(adder(number % 4), number % 4)
        for _ in range(10):
            check_adder(shared)

    with ThreadPoolExecutor(8) as threads:
        assert len(list(threads.map(work, range(16)))) == 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn"] if IS_WINDOWS else ["fork", "spawn"])
def test_a_child_process_launches_on_threads_of_its_own(method):
    kernel = adder()
    check_adder(kernel)
    child = multiprocessing.get_context(method).Process(target=check_adder, args=(kernel,))
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_launches_work_at_exit_and_a_daemon_thread_may_be_left_in_one():
    process = start("""
        import atexit, threading
        running = threading.Event()
        kernel = compiled(ENDLESS)
        launch = kernel.bind(64, (), progress=lambda *_: running.set())
        threading.Thread(target=kernel.run, args=(launch,), daemon=True).start()
        running.wait()
        atexit.register(lambda: (check_adder(adder(5), 5), print("done")))
    """)
    assert output_of(process) == "done\n"


@pytest.mark.skipif(
    platform.system() + platform.machine() != "Linuxx86_64", reason="x86 glibc's fenv_t"
)
def test_the_callers_floating_point_state_neither_leaks_in_nor_changes():
    libm, state = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    kernel, tiny = adder(2.0**-140), np.float32(2.0**-140)
    x = np.tile(np.array([1, tiny], np.float32), 1 << 17)
    out, expected = np.zeros_like(x), x + tiny
    libm.fegetenv(state)
    default, state[7] = state[7], 0x1F80 | 0x8040 | 0x4000  # flush subnormals, and round up
    libm.fesetenv(state)
    try:
        kernel.launch(x.size // 64, x, out, x.size)
        libm.fegetenv(state)
        after = state[7]
    finally:
        state[7] = default
        libm.fesetenv(state)
    assert after & ~0x3F == 0x1F80 | 0x8040 | 0x4000
    np.testing.assert_array_equal(out, expected)


def test_a_read_only_output_is_refused_before_anything_runs():
    x = np.zeros(64, np.float32)
    x.flags.writeable = False
    with pytest.raises(tilejit.LaunchError, match=r"k\.mlir:10:3: .*'out' is read-only"):
        adder().launch(1, x, x, 64)


def test_too_much_scratch_memory_is_refused_by_name():
    text = "entry @k() {\n %p = alloca num_elem = 1099511627776, alignment = 8 : tile<ptr<f64>>\n}"
    with pytest.raises(tilejit.UnsupportedError, match="limit of 2,048 MiB"):
        compiled(text).launch(1)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000", "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 256),
    ],
)
def test_container_quotas_are_read(tmp_path, files, expected):
    for name, text in {**files, "self": "0::/a/b\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(str(tmp_path), str(tmp_path / "self")) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_thread_count_follows_affinity(monkeypatch):
    tilejit.set_num_threads(None)
    monkeypatch.delenv("TILEJIT_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert settings.num_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")
def test_memory_stays_flat():
    """TILEJIT_TEST_LONG=1 runs 100,000 launches and 2,000 kernels."""
    launches, kernels = (100_000, 2_000) if os.environ.get("TILEJIT_TEST_LONG") else (10_000, 60)
    process = start(f"""
        import gc
        def resident():
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        x, kernel = np.zeros(64, np.float32), adder()
        for count, action in [
            ({launches}, lambda n: kernel.launch(1, x, x, 64)),
            ({kernels}, lambda n: check_adder(adder(n), n, 64)),
        ]:
            for n in range(count // 4):
                action(-n)
            before = resident()
            for n in range(count):
                action(n)
            print(resident() - before)
    """)
    text, _ = process.communicate()
    print(text)
    assert [int(growth) < 2 << 20 for growth in text.split()] == [True, True], text


def test_a_launch_is_repeated_only_for_the_same_arrays_and_keeps_none():
    kernel = tilejit.compile(ROOT / "examples" / "triton_add.mlir")
    x, out = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    for _ in range(2):
        x += 1
        kernel.launch(1, x, x, out, 1000)
        np.testing.assert_array_equal(out, 2 * x)
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        kernel.launch(1, x, x[:999], out, 1000)
    alive = weakref.ref(out)
    del out
    gc.collect()
    assert alive() is None


def test_a_first_launch_frees_its_arrays_without_a_collection():
    x, out = np.ones(1000, np.float32), np.zeros(1000, np.float32)
    alive = weakref.ref(out)
    gc.disable()
    try:
        adder(17).launch(16, x, out, 1000)
        del out
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("element", ["i1", "i32"])
def test_a_view_that_runs_against_its_array_is_still_checked(element):
    tensor = "tensor_view<8xf32, strides=[?]>"
    view = f"partition_view<tile=(8), {tensor}>"
    text = f"""entry @k(%x: tile<ptr<f32>>, %step: tile<{element}>) {{
        %t = make_tensor_view %x, shape = [8], strides = [%step] : tile<{element}> -> {tensor}
        %v = make_partition_view %t : {view}
        %zero = constant <i32: 0> : tile<i32>
        %ones = constant <f32: 1.0> : tile<8xf32>
        %done = store_view_tko weak %ones, %v[%zero] : tile<8xf32>, {view}, tile<i32> -> token
    }}"""
    memory = np.zeros(16, np.float32)
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        tilejit.compile(tilejit.parse(text), engine="jit").launch(1, memory[7::-1], 1)
    assert not memory[8:].any()
