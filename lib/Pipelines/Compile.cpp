//===- Compile.cpp - From an MLIR file to a program -----------------------===//

#include "fp8/Compile.h"
#include "Cost/Lifetimes.h"
#include "Pipelines/ReadInput.h"
#include "Pipelines/Report.h"
#include "Pipelines/ReportPage.h"
#include "Pipelines/RunStages.h"
#include "Pipelines/WriteFiles.h"
#include "fp8/Pipelines.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::fp8 {
namespace {

class Compiler {
public:
  Compiler(MLIRContext &context, const CompileOptions &options)
      : options(options), nowhere(UnknownLoc::get(&context)) {}

  LogicalResult run(llvm::SourceMgr &sources) {
    if (!options.report.empty() && !wantsPage() &&
        !StringRef(options.report).ends_with(".json"))
      return emitError(nowhere) << "the report '" << options.report
                                << "' must be a .json or .html file";
    if (llvm::sys::fs::equivalent(options.input, options.output))
      return emitError(nowhere)
             << "the output would replace the input, '" << options.input << "'";
    module = readInput(options.input, sources, nowhere.getContext());
    if (!module || failed(checkFlagsApply()) || failed(lower()))
      return failure();
    FailureOr<SmallVector<Binary>> binaries = generateCode();
    if (failed(binaries))
      return failure();
    FailureOr<fb::ProgramT> program = describeProgram(*module, *binaries);
    if (failed(program))
      return failure();

    SmallVector<OutputFile, 2> files;
    files.push_back({options.output, serialize(*program)});
    if (!options.report.empty())
      files.push_back({options.report, report(*program)});
    if (failed(writeFiles(files, nowhere.getContext())))
      return failure();
    printNotes();
    return success();
  }

private:
  bool wantsPage() const {
    return StringRef(options.report).ends_with(".html");
  }

  std::string report(const fb::ProgramT &program) {
    std::string json = writeReport(*module, program, findings, wantsPage());
    return wantsPage() ? writeReportPage(json) : json;
  }

  /// Refuses flags that ask for what the input has settled already.
  LogicalResult checkFlagsApply() {
    const CompileOptions defaults;
    bool isQuantized = !getLayerNames(*module).empty();
    module->walk([&](Operation *op) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      if (isa<LinearOp>(op) ||
          (structured && linalg::isaContractionOpInterface(structured)))
        isQuantized = false;
    });
    // "none" suits layers that were stored narrow, and that no recipe has seen.
    bool asksForRecipe =
        options.recipe != defaults.recipe &&
        (options.recipe != "none" || module.get()->hasAttr(attr::kLayers));
    if (isQuantized && (asksForRecipe || !options.skip.empty() ||
                        options.globalScales || options.groupSize))
      return emitError(nowhere)
             << "the input is quantized already, so --recipe, "
                "--skip, --group-size and --global-scales cannot apply";
    if (isQuantized && (options.training.trains() || options.microbatches > 1 ||
                        !options.training.paramDtype.empty()))
      return emitError(nowhere)
             << "the input is quantized already, so --train, --backward, "
                "--microbatches and --param-dtype cannot apply";
    if (!llvm::all_of(module->getOps<func::FuncOp>(), isLocal))
      return success();
    if (options.plan != defaults.plan || options.sequenceParallel)
      return emitError(nowhere)
             << "the input is partitioned already, so --plan "
                "and --sequence-parallel cannot apply";
    if (options.overlapPieces && module.get()->hasAttr(attr::kTarget))
      return emitError(nowhere, "the input is fused already, so "
                                "--overlap-pieces cannot apply");
    if (!options.fsdp || options.perReplica)
      return emitError(nowhere) << "the input is partitioned already, so "
                                   "--no-fsdp and --per-replica cannot apply";
    return success();
  }

  void printNotes() {
    constexpr size_t kShown = 5;
    if (findings.chosen)
      llvm::errs() << "fp8-compile: note: chose "
                   << describeArrangement(*findings.chosen) << "\n";
    auto notes = module.get()->getAttrOfType<ArrayAttr>(attr::kNotes);
    if (!notes)
      return;
    for (Attribute note : notes.getValue().take_front(kShown))
      llvm::errs() << "fp8-compile: note: " << cast<StringAttr>(note).getValue()
                   << "\n";
    if (notes.size() > kShown)
      llvm::errs() << "fp8-compile: note: --report lists "
                   << notes.size() - kShown << " more\n";
  }

  LogicalResult lower() {
    FailureOr<Target> found = findTarget(*module, options);
    if (failed(found))
      return failure();
    target = *found;
    if (options.ranks) {
      findings.chosen = chooseArrangement(*module, options);
      if (!findings.chosen)
        return failure();
    }
    return runStages(*module, findings.chosen.value_or(options), Stage::Codegen,
                     [&](Stage stage) { return inspect(stage); });
  }

  LogicalResult inspect(Stage stage) {
    if (!options.dumpDir.empty() &&
        failed(dump(getDumpName(stage) + ".mlir", print())))
      return failure();
    if (!options.report.empty() && stage == Stage::Parallelize)
      findings.layers = forecastLayers(*module, Machine::of(target));
    if (!options.report.empty() && stage == Stage::Schedule) {
      findings.call = forecastCall(*module, Machine::of(target));
      findings.backward =
          forecastCall(*module, Machine::of(target), "backward");
    }
    return stage == Stage::Schedule ? checkMemory() : success();
  }

  bool mayOverlap(func::FuncOp func) const {
    return Machine::of(target).overlaps && options.overlapMemory != 0 &&
           !func.getOps<CollectiveOpInterface>().empty();
  }

  LogicalResult checkMemory() {
    for (auto func : module->getOps<func::FuncOp>())
      if (options.memory && !func->hasAttr(attr::kPrepare) &&
          getPeakBytes(func) > options.memory)
        return emitError(nowhere)
               << "rank " << getRanks(func).front() << " needs "
               << getPeakBytes(func) << " bytes, and --memory allows "
               << options.memory
               << (mayOverlap(func) ? "; --overlap-memory 0 may save some"
                                    : "");
    return success();
  }

  FailureOr<SmallVector<Binary>> generateCode() {
    Operation *kernels = getKernelModule(*module);
    if (kernels->getRegion(0).getOps().empty())
      return SmallVector<Binary>();
    FailureOr<SmallVector<Binary>> binaries =
        target.isGpu() ? generateGpuCode(kernels, target)
                       : generateCpuCode(kernels);
    if (failed(binaries) || options.dumpDir.empty())
      return binaries;
    if (failed(dump("kernels.ll", binaries->front().llvmIr)) ||
        (target.isGpu() && failed(dump("kernels.ptx", binaries->front().code))))
      return failure();
    return binaries;
  }

  std::string print() {
    std::string text;
    llvm::raw_string_ostream(text) << *module << "\n";
    return text;
  }

  LogicalResult dump(const Twine &name, StringRef contents) {
    if (std::error_code error =
            llvm::sys::fs::create_directories(options.dumpDir))
      return emitError(nowhere) << "cannot create '" << options.dumpDir
                                << "': " << error.message();
    return writeFiles(
        OutputFile{(options.dumpDir + "/" + name).str(), contents.str()},
        nowhere.getContext());
  }

  const CompileOptions &options;
  Location nowhere;
  OwningOpRef<ModuleOp> module;
  Target target;
  Findings findings;
};

} // namespace

bool compileFile(const CompileOptions &options) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);

  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler withPlace(sources, &context);
  ScopedDiagnosticHandler withoutPlace(&context, [](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()))
      return failure();
    llvm::errs() << "fp8-compile: error: " << diagnostic << "\n";
    return success();
  });
  return succeeded(Compiler(context, options).run(sources));
}

} // namespace mlir::fp8
