import subprocess
import sys


def test_a_command_collects_its_own_garbage_but_does_not_search_pytorch():
    program = """if True:
        import gc, sys
        from stylegan_fast.cli import app
        assert "torch" not in sys.modules
        app(["info", "demo"], standalone_mode=False)
        print(gc.isenabled(), gc.get_freeze_count() > 10_000)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split()[-2:] == ["True", "True"]
