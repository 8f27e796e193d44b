// RUN: fp8-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{'fp8.parm' is not an attribute of an argument}}
func.func private @misspelt(tensor<8xf32> {fp8.parm = "w"})

// -----

// expected-error @+1 {{'fp8.output' is not an attribute of an argument}}
func.func private @output_argument(tensor<8xf32> {fp8.output = "y"})

// -----

// expected-error @+1 {{'fp8.param' is not an attribute of a result}}
func.func private @param_result() -> (tensor<8xf32> {fp8.param = "w"})

// -----

// expected-error @+1 {{'fp8.frozen' is not an attribute of a result}}
func.func private @frozen_result() -> (tensor<8xf32> {fp8.frozen})

// -----

// expected-error @+1 {{'fp8.input' cannot be ""}}
func.func private @empty_name(tensor<8xf32> {fp8.input = ""})

// -----

// expected-error @+1 {{'fp8.state' cannot be unit}}
func.func private @unnamed_state(tensor<8xf32> {fp8.state})

// -----

// expected-error @+1 {{'fp8.frozen' cannot be false}}
func.func private @frozen_with_value(tensor<8xf32> {fp8.frozen = false})

// -----

// expected-error @+1 {{'fp8.sharding' cannot be "tp"}}
func.func private @port_sharding(tensor<8xf32> {fp8.sharding = "tp"})

// -----

// expected-error @+1 {{'fp8.shape' cannot be [8]}}
func.func private @port_shape(tensor<8xf32> {fp8.shape = [8]})

// -----

// expected-error @+1 {{'fp8.input' is not an attribute of an op}}
func.func private @role_on_op() attributes {fp8.input = "x"}

// -----

// expected-error @+1 {{'fp8.local' cannot be 1}}
func.func private @local() attributes {fp8.local = 1}

// -----

// expected-error @+1 {{'fp8.entry' cannot be @main}}
func.func private @entry() attributes {fp8.entry = @main}

// -----

// expected-error @+1 {{'fp8.arena_bytes' cannot be}}
func.func private @arena_bytes() attributes {fp8.arena_bytes = "1"}

// -----

// expected-error @+1 {{'fp8.offsets' cannot be}}
func.func private @offset_without_result() attributes {fp8.offsets = array<i64: 0>}

// -----

// expected-error @+1 {{'fp8.ranks' cannot be}}
func.func private @no_ranks() attributes {fp8.ranks = array<i64>}

// -----

// expected-error @+1 {{'fp8.ranks' cannot be}}
func.func private @rank_outside_mesh() attributes {fp8.ranks = array<i64: 1>}

// -----

// expected-error @+1 {{'fp8.sharding' cannot be}}
func.func private @op_sharding() attributes {fp8.sharding = #fp8.sharding<[]>}

// -----

// expected-error @+1 {{'fp8.layers' cannot be}}
func.func private @layers() attributes {fp8.layers = ["w"]}

// -----

// expected-error @+1 {{'fp8.notes' cannot be}}
func.func private @notes() attributes {fp8.notes = [1]}

// -----

// expected-error @+1 {{'fp8.aliases' cannot be "v"}}
func.func private @one_alias(tensor<8xf32> {fp8.param = "w", fp8.aliases = "v"})
