from support.op_cases import call, generates


@generates("Copy", "CopyHost", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3")
@generates("DebugNanCount", "DebugNumericSummary", "DebugNumericSummaryV2")
def watch(op, draw):
    x = draw.array(draw.shape(empty=False), draw.in_turn(["float32", "float64"]), special=True)
    attrs = {} if op.endswith("V2") else {"tensor_name": "x:0"}
    if op == "DebugNumericSummaryV2":
        attrs = {"tensor_debug_mode": draw.in_turn([2, 3, 4, 5, 8]), "tensor_id": 7}
    elif op == "DebugNumericSummary" and draw.chance():
        attrs |= {"lower_bound": -1.0, "upper_bound": 2.0}
    return call(op, x, **attrs)


@generates("DeviceIndex")
def device_index(op, draw):
    return call(op, device_names=draw.in_turn([["GPU", "CPU"], ["CPU"], ["GPU", "TPU"]]))
