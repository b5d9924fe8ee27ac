import ast

from kvet_workers.harness.lines.syntax import like


def test_a_template_takes_its_parts_whole_and_has_no_place_of_its_own():
    size, block = ast.parse("n + 1, B").body[0].value.elts

    made = like("f(({0} + {1} - 1) // {1}, by={0} * 2)", size, block)

    assert ast.unparse(made) == "f((n + 1 + B - 1) // B, by=(n + 1) * 2)"
    assert not any(hasattr(node, "lineno") for node in ast.walk(made))


def test_placing_one_piece_leaves_the_next_unplaced():
    ast.copy_location(like("0.0"), ast.parse("x").body[0])

    assert not hasattr(like("0.0"), "lineno")
