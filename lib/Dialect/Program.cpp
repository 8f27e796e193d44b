//===- Program.cpp - The attributes that make a module a program ----------===//

#include "fp8/Dialect/Program.h"
#include "program_generated.h"

namespace mlir::fp8 {

StringRef getRoleAttrName(Role role) {
  static constexpr StringLiteral kNames[] = {
      attr::kInput, attr::kOutput, attr::kParam, attr::kState, attr::kPrepared};
  return kNames[static_cast<unsigned>(role)];
}

static Port getPort(Type type, DictionaryAttr attributes, Role defaultRole,
                    const Twine &defaultName) {
  Port port{defaultRole, defaultName.str(), cast<RankedTensorType>(type)};
  if (!attributes)
    return port;
  port.sharding = attributes.getAs<ShardingAttr>(attr::kSharding);
  port.statedShape = attributes.getAs<DenseI64ArrayAttr>(attr::kShape);
  port.aliases = attributes.getAs<ArrayAttr>(attr::kAliases);
  port.stages = attributes.getAs<DenseI64ArrayAttr>(attr::kStages);
  for (Role role : kRoles)
    if (auto name = attributes.getAs<StringAttr>(getRoleAttrName(role))) {
      port.role = role;
      port.name = name.str();
    }
  port.isWeight =
      port.role == Role::Param || attributes.contains(attr::kWeight);
  return port;
}

Port getArgumentPort(func::FuncOp func, unsigned index) {
  return getPort(func.getArgumentTypes()[index], func.getArgAttrDict(index),
                 Role::Input, "arg" + Twine(index));
}

static func::FuncOp getFunction(BlockArgument argument) {
  return cast<func::FuncOp>(argument.getOwner()->getParentOp());
}

Port getArgumentPort(BlockArgument argument) {
  return getArgumentPort(getFunction(argument), argument.getArgNumber());
}

Port getResultPort(func::FuncOp func, unsigned index) {
  return getPort(func.getResultTypes()[index], func.getResultAttrDict(index),
                 Role::Output, "out" + Twine(index));
}

SmallVector<Port> getPorts(func::FuncOp func) {
  SmallVector<Port> ports;
  for (unsigned index : llvm::seq(func.getNumArguments()))
    ports.push_back(getArgumentPort(func, index));
  for (unsigned index : llvm::seq(func.getNumResults()))
    ports.push_back(getResultPort(func, index));
  return ports;
}

ShardingAttr Port::resolveSharding(ArrayRef<int64_t> shape,
                                   const Mesh &mesh) const {
  return sharding ? sharding.resolve(shape, mesh)
                  : ShardingAttr::get(type.getContext(), shape.size());
}

SmallVector<int64_t> Port::getWholeShape(const Mesh &mesh) const {
  if (statedShape)
    return SmallVector<int64_t>(statedShape.asArrayRef());
  SmallVector<int64_t> shape(type.getShape());
  if (sharding)
    for (const Split &split : sharding.getSplits())
      if (split.dim < shape.size())
        shape[split.dim] *= mesh.getSize(split.axis);
  return shape;
}

Operation *getKernelModule(ModuleOp module) {
  Operation *op = module.lookupSymbol(kKernelModule);
  return op && op->hasTrait<OpTrait::SymbolTable>() ? op : nullptr;
}

BlockArgument findArgument(func::FuncOp func, StringRef name) {
  // Comparing attributes is quick, and an optimizer has thousands of ports.
  Attribute wanted = StringAttr::get(func.getContext(), name);
  if (ArrayAttr ports = func.getAllArgAttrs())
    for (auto [argument, port] : llvm::zip(func.getArguments(), ports))
      for (NamedAttribute attribute : cast<DictionaryAttr>(port))
        if (attribute.getValue() == wanted)
          return argument;
  return {};
}

void changeRole(BlockArgument argument, Role role) {
  func::FuncOp func = getFunction(argument);
  Builder b(func);
  Port port = getArgumentPort(argument);
  NamedAttrList attributes(func.getArgAttrDict(argument.getArgNumber()));
  attributes.erase(getRoleAttrName(port.role));
  attributes.set(getRoleAttrName(role), b.getStringAttr(port.name));
  if (port.isWeight)
    attributes.set(attr::kWeight, b.getUnitAttr());
  func.setArgAttrs(argument.getArgNumber(), attributes.getAttrs());
}

static DictionaryAttr describeRole(Builder b, Role role, const Twine &name) {
  return b.getDictionaryAttr(
      b.getNamedAttr(getRoleAttrName(role), b.getStringAttr(name)));
}

BlockArgument appendArgument(func::FuncOp func, Type type, Role role,
                             const Twine &name) {
  (void)func.insertArgument(func.getNumArguments(), type,
                            describeRole(Builder(func), role, name),
                            func.getLoc());
  return func.getArguments().back();
}

void appendResult(func::FuncOp func, Value value, Role role,
                  const Twine &name) {
  (void)func.insertResult(func.getNumResults(), value.getType(),
                          describeRole(Builder(func), role, name));
  cast<func::ReturnOp>(func.front().getTerminator())
      .getOperandsMutable()
      .append(value);
}

BlockArgument findOldState(func::FuncOp func, const Port &port) {
  return port.role == Role::State || port.role == Role::Prepared
             ? findArgument(func, port.name)
             : nullptr;
}

bool isLocal(func::FuncOp func) { return func->hasAttr(attr::kLocal); }

StringRef getEntryName(func::FuncOp func) {
  auto name = func->getAttrOfType<StringAttr>(attr::kEntry);
  return name ? name.getValue() : func.getName();
}

SmallVector<int64_t> getRanks(Operation *op) {
  for (Operation *parent = op; parent; parent = parent->getParentOp())
    if (auto ranks = parent->getAttrOfType<DenseI64ArrayAttr>(attr::kRanks))
      return SmallVector<int64_t>(ranks.asArrayRef());
  return llvm::to_vector(llvm::seq(Mesh::of(op).getNumRanks()));
}

int64_t getElementBytes(Type type) {
  return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

int64_t getTensorBytes(RankedTensorType type) {
  int64_t elementBytes = getElementBytes(type.getElementType());
  auto packed = dyn_cast_or_null<PackedAttr>(type.getEncoding());
  if (!packed || type.getRank() != 2)
    return type.getNumElements() * elementBytes;
  using ::fp8::fb::Packing;
  auto padded = [&](unsigned dim) {
    return llvm::alignTo(type.getDimSize(dim),
                         llvm::to_underlying(Packing::Tile));
  };
  int64_t bits = packed.getBits() ? packed.getBits() : 8 * elementBytes;
  return padded(0) *
         (padded(1) * bits / 8 + llvm::to_underlying(Packing::RowBytes));
}

MemRefType getBufferType(RankedTensorType type) {
  Type element = type.getElementType();
  if (element.isIntOrIndex())
    element = IntegerType::get(type.getContext(), 8 * getElementBytes(element));
  return MemRefType::get(type.getNumElements(), element);
}

int64_t getBufferBytes(MemRefType type) {
  return type.getNumElements() * getElementBytes(type.getElementType());
}

static SmallVector<Attribute> getList(ModuleOp module, StringRef name) {
  auto list = module->getAttrOfType<ArrayAttr>(name);
  return list ? llvm::to_vector(list) : SmallVector<Attribute>();
}

void reportLayer(Operation *op, StringRef key, StringRef value) {
  auto module = op->getParentOfType<ModuleOp>();
  Builder b(module);
  StringRef list = isa<EmbeddingOp>(op) ? attr::kEmbeddings : attr::kLayers;
  SmallVector<Attribute> rows = getList(module, list);
  StringAttr name = b.getStringAttr(describeOrigin(op));
  Attribute *row = llvm::find_if(rows, [&](Attribute candidate) {
    return cast<DictionaryAttr>(candidate).get("name") == name;
  });
  if (row == rows.end())
    row = &rows.emplace_back(b.getDictionaryAttr(b.getNamedAttr("name", name)));
  NamedAttrList fields(cast<DictionaryAttr>(*row));
  fields.set(key, b.getStringAttr(value));
  *row = b.getDictionaryAttr(fields);
  module->setAttr(list, b.getArrayAttr(rows));
}

void reportNote(Operation *op, const Twine &note) {
  reportNote(op->getParentOfType<ModuleOp>(), describeOrigin(op), note);
}

void reportNote(ModuleOp module, StringRef origin, const Twine &note) {
  Builder b(module);
  SmallVector<Attribute> notes = getList(module, attr::kNotes);
  Attribute text = b.getStringAttr(origin + ": " + note);
  if (!llvm::is_contained(notes, text))
    notes.push_back(text);
  module->setAttr(attr::kNotes, b.getArrayAttr(notes));
}

std::string describeOrigin(Operation *op) {
  if (auto product = dyn_cast<ProductOpInterface>(op))
    return product.getLayer().str();
  if (auto embedding = dyn_cast<EmbeddingOp>(op))
    return embedding.getLayer().str();
  if (auto gradient = dyn_cast<EmbeddingGradOp>(op))
    return gradient.getLayer().str();
  if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
    return name.getName().str();
  if (auto line = op->getLoc()->findInstanceOf<FileLineColLoc>())
    return "line " + std::to_string(line.getLine());
  return op->getName().getStringRef().str();
}

} // namespace mlir::fp8
