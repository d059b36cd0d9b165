from click.testing import CliRunner

from tilejit.cli.main import commands
from tilejit.ir.table import OPS


def ops(*args):
    return CliRunner().invoke(commands, ["ops", *map(str, args)])


def definitions(folder, *names):
    path = folder / "Ops.td"
    path.write_text(
        "".join(f'def SomeOp : CudaTileMemOpDef<\n  "{n}", "13.1"> {{}}\n' for n in names)
    )
    return path


def test_it_lists_every_op():
    _, *rows, _, summary = ops().output.splitlines()
    assert [row.split()[0] for row in rows] == sorted(OPS)
    assert summary.startswith(f"{len(OPS)} of {len(OPS)} ops and 16 of 16 element types")


def test_an_op_under_another_name_counts(tmp_path):
    result = ops(definitions(tmp_path, "addi", "fpowf"))
    assert result.exit_code == 0
    assert result.output.startswith("tilejit has 2 of the 2 ops")


def test_a_missing_op_is_named(tmp_path):
    result = ops(definitions(tmp_path, "addi", "teleport"))
    assert result.exit_code == 1
    assert "missing: teleport\n" in result.output


def test_a_wrong_file_is_refused(tmp_path):
    for path, message in ((definitions(tmp_path), "no Tile IR ops"), (tmp_path / "x", "No such")):
        result = ops(path)
        assert result.exit_code == 2
        assert message in result.output
