// RUN: fp8-opt %s --fp8-check-input --split-input-file --verify-diagnostics

// expected-error @+1 {{argument 0 has a dynamic shape: 'tensor<?x8xf32>'}}
func.func @dynamic(%x: tensor<?x8xf32>) {
  return
}

// -----

// expected-error @+1 {{argument 1 has a type that is not a tensor}}
func.func @scalar(%x: tensor<8xf32>, %y: f32) {
  return
}

// -----

// expected-error @+1 {{has an unsupported element type}}
func.func @element_type(%x: tensor<8xcomplex<f32>>) {
  return
}

// -----

// expected-error @+1 {{has more than 2^40 elements}}
func.func @huge(%x: tensor<2097152x1048576xf32>) {
  return
}

// -----

// expected-error @+1 {{'arg0' has an encoding}}
func.func @encoding(%x: tensor<8x8xf32, #fp8.packed>) {
  return
}

// -----

// expected-error @+1 {{argument 0 has more than one role}}
func.func @two_roles(%x: tensor<8xf32> {fp8.input = "x", fp8.param = "x"}) {
  return
}

// -----

// expected-error @+1 {{'x' names two arguments}}
func.func @one_name(%x: tensor<8xf32> {fp8.input = "x"}, %y: tensor<8xf32> {fp8.param = "x"}) {
  return
}

// -----

// expected-error @+1 {{'s' is returned as state, but is no}}
func.func @state_from_nowhere(%x: tensor<8xf32>) -> (tensor<8xf32> {fp8.state = "s"}) {
  return %x : tensor<8xf32>
}

// -----

// expected-error @+1 {{'x' is}}
func.func @input_as_state(%x: tensor<8xf32> {fp8.input = "x"}) -> (tensor<8xf32> {fp8.state = "x"}) {
  return %x : tensor<8xf32>
}

// -----

// expected-error @+1 {{'w' is}}
func.func @param_as_state(%x: tensor<8xf32> {fp8.param = "w"}) -> (tensor<8xf32> {fp8.state = "w"}) {
  return %x : tensor<8xf32>
}

// -----

func.func @first(%w: tensor<8xf32> {fp8.param = "w"}) {
  return
}
// expected-error @+1 {{'w' is both 'tensor<8xf32>' and 'tensor<4xf32>'}}
func.func @two_shapes(%w: tensor<4xf32> {fp8.param = "w"}) {
  return
}

// -----

// expected-error @+1 {{'arg0' is sharded over "tp", which is not an axis of the mesh}}
func.func @unknown_axis(%x: tensor<8xf32> {fp8.sharding = #fp8.sharding<[{tp}]>}) {
  return
}

// -----

fp8.mesh ["tp"] = [2]
// expected-error @+1 {{'arg0' cannot be partial}}
func.func @partial(%x: tensor<8xf32> {fp8.sharding = #fp8.sharding<[{}], sum {tp}>}) {
  return
}

// -----

fp8.mesh ["tp"] = [2]
// expected-error @+1 {{but rank 1's shard is 'tensor<3xf32>'}}
func.func @wrong_shard(%x: tensor<4xf32> {fp8.sharding = #fp8.sharding<[{tp}]>, fp8.shape = array<i64: 7>})
    attributes {fp8.local} {
  return
}

// -----

// expected-error @+1 {{@declaration needs a body of one block}}
func.func private @declaration()

// -----

// expected-error @+1 {{is not supported at the top of a module}}
memref.global @g : memref<8xf32>

// -----

func.func @every_fault_is_named(%x: tensor<8xf32>) {
  // expected-error @+1 {{'memref.alloc' op is not supported}}
  %m = memref.alloc() : memref<8xf32>
  // expected-error @+1 {{'tensor.cast' op is not supported}}
  %y = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
  return
}

// -----

func.func @computed_offset(%x: tensor<8xf32>) {
  %i = arith.constant 1 : index
  // expected-error @+1 {{with computed offsets}}
  %y = tensor.extract_slice %x[%i] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return
}

// -----

func.func @resource() {
  // expected-error @+1 {{with elements that are not written out}}
  %y = arith.constant dense_resource<elided> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reshard_in_local(%x: tensor<8xf32>) {
  %i = fp8.axis_index "tp" : tensor<i64>
  // expected-error @+1 {{works on whole tensors, but this function is local}}
  %y = fp8.reshard %x to <[{tp}]> : tensor<8xf32>
  return
}

// -----

func.func @inside_body(%x: tensor<8xf32>) {
  %y = linalg.map ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) (%in: f32, %out: f32) {
    // expected-error @+1 {{'memref.alloca' op is not supported inside a body}}
    %m = memref.alloca() : memref<f32>
    linalg.yield %in : f32
  }
  return
}
