# These examine a model that is compiled with taps, after its traced graph has been judged.


checkpoint validate_compiled:
    """Show on the compiled control that the comparison passes, and that it can fail."""
    input:
        ancient(session.needs("validate_compiled")),
    output:
        session.receipt("validate_compiled"),
    log:
        session.log("validate_compiled"),
    resources:
        **session.resources("validate_compiled"),
    params:
        out=session.out("validate_compiled"),
    script:
        "../scripts/stage.py"


rule dump_compiled:
    """Dump the compiled model's taps."""
    input:
        ancient(session.needs("dump_compiled")),
    output:
        session.receipt("dump_compiled"),
    log:
        session.log("dump_compiled"),
    resources:
        **session.resources("dump_compiled"),
    params:
        out=session.out("dump_compiled"),
    script:
        "../scripts/stage.py"


checkpoint compare_compiled:
    """Measure the error of the compiled model at every site."""
    input:
        ancient(session.needs("compare_compiled")),
    output:
        session.receipt("compare_compiled"),
    log:
        session.log("compare_compiled"),
    resources:
        **session.resources("compare_compiled"),
    params:
        out=session.out("compare_compiled"),
    script:
        "../scripts/stage.py"


rule bisect_compiled:
    """Name the sites where the compiled model goes wrong, and their causes."""
    input:
        ancient(session.needs("bisect_compiled")),
    output:
        session.receipt("bisect_compiled"),
    log:
        session.log("bisect_compiled"),
    resources:
        **session.resources("bisect_compiled"),
    params:
        out=session.out("bisect_compiled"),
    script:
        "../scripts/stage.py"


rule isolate_op:
    """Find the op that compiles wrongly, and write a script that shows it."""
    input:
        ancient(session.needs("isolate_op")),
    output:
        session.receipt("isolate_op"),
    log:
        session.log("isolate_op"),
    resources:
        **session.resources("isolate_op"),
    params:
        out=session.out("isolate_op"),
    script:
        "../scripts/stage.py"
