"""How each supported function is called in the differential test. `patterns` explains the notation."""

PATTERNS = {}  # by the function's name


def rows(prefix, *pairs):
    for names, pattern in pairs:
        for name in names.split():
            PATTERNS.setdefault(name if name.startswith(".") else prefix + name, []).append(pattern)


OPTIONS = "out?; dtype?; casting?"
REDUCTION = "axis?; out?; keepdims?"
QUANTILES = "axis?; keepdims?; method=<'lower'|'higher'|'nearest'|'midpoint'|'hazen'|'weibull'|'inverted_cdf'>?"
MODE = "mode=<'raise'|'wrap'|'clip'>?"
SORTING = "axis=<AXIS|None>?; kind='stable'"

rows(
    "np.",
    ("abs conj negative positive sign square isnan isinf isfinite logical_not", "any[0+]!!"),
    ("sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh", "signed[0+]!!"),
    ("arcsin arccos arctan arcsinh arccosh arctanh rint", "signed[0+]!!"),
    ("cbrt ceil floor trunc fabs deg2rad radians rad2deg degrees signbit spacing frexp modf", "<float[0+]!!|int[0+]>"),
    ("reciprocal", "<inexact[0+]!!|2 * int[0+] + 1>"),
    ("invert bitwise_count", "bits[0+]!!"),
    ("add subtract multiply divide maximum minimum fmax fmin", "any[0+]!!; any[fit]!!"),
    ("equal not_equal less less_equal greater greater_equal", "any[0+]!!; any[fit]!!"),
    ("logical_and logical_or logical_xor", "any[0+]!; any[fit]!"),
    ("power float_power", "number[0+]!; <real[fit]!|2|0.5|-1|0|3>"),
    ("floor_divide remainder fmod divmod", "ordered[0+]!; ordered[fit]!"),
    ("arctan2 hypot copysign nextafter heaviside logaddexp logaddexp2", "float[0+]!!; real[fit]!!"),
    ("bitwise_and bitwise_or bitwise_xor gcd lcm", "bits[0+]!!; int[fit]!!"),
    ("left_shift right_shift", "int[0+]!!; int[fit]"),
    ("ldexp", "float[0+]!!; int[fit]!!"),
    ("sqrt negative isnan abs", f"any[0+]; {OPTIONS}"),
    ("add multiply divide maximum less", f"any[0+]; any[fit]; {OPTIONS}"),
    ("add divide", "any[1+]; any[fit]; out=OUT; where=bool[fit]"),
    ("add.reduce multiply.reduce maximum.reduce fmin.reduce", f"any[0+]!; {REDUCTION}; dtype?; initial?; where?"),
    ("subtract.reduce logical_or.reduce logical_xor.reduce", f"any[1+]; {REDUCTION}; initial?"),
    ("bitwise_and.reduce gcd.reduce", "int[1+]; axis?; keepdims?"),
    ("logaddexp.reduce hypot.reduce logaddexp.accumulate", "float[1+]!; axis=AXIS?"),
    ("add.accumulate maximum.accumulate subtract.accumulate", "any[1+]!; axis=AXIS?; dtype?; out?"),
    ("add.reduceat minimum.reduceat", "any[1+]; count[n]; axis=AXIS?; dtype?; out?"),
    ("add.outer less.outer", "any[0+]; any[n]"),
    ("add.at multiply.at maximum.at", "number[1+]; index[n]; <real[]|2>"),
    ("bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64", "<bits[0+]!!|positive[0+]|300|-1>"),
    ("float32 float64 complex64 complex128", "ordered[0+]!!"),
    # Other elementwise functions
    ("sinc i0", "signed[0+]!"),
    ("fix isposinf isneginf", "ordered[0+]!!; out?"),
    ("angle", "signed[0+]!!; deg?"),
    ("real imag isreal iscomplex iscomplexobj isrealobj isscalar shape ndim .conj .tolist .item .view", "any[0+]!"),
    ("nan_to_num", "any[0+]!; copy?; nan=<1.5|-2>?; posinf=9?; neginf=-8.5?"),
    ("isclose allclose", "any[0+]!!; any[fit]!!; rtol=0.5?; atol=<0|1.0>?; equal_nan?"),
    ("array_equal", "any[0+]!; <a|any[fit]!>; equal_nan?"),
    ("where", "any[0+]!; any[fit]!; any[fit]!"),
    ("clip .clip", "any[0+]!; <real[fit]!|None|0|-300>; <real[fit]!|None|1.5|300>; out?"),
    ("round around .round", "number[0+]!!; decimals=<0|1|-1|2>?; out?"),
    # Reductions
    ("sum prod nansum nanprod .sum .prod", f"any[0+]!; {REDUCTION}; dtype?; initial?; where?"),
    ("mean nanmean .mean", f"any[0+]!; {REDUCTION}; dtype?; where?"),
    ("var std nanvar nanstd .var .std", f"any[0+]!; {REDUCTION}; dtype?; where?; ddof=<1|2|0.5>?"),
    ("var nanstd", "any[0+]; correction=1"),
    ("max min amax amin nanmax nanmin .max .min", f"any[0+]!!; {REDUCTION}; initial?; where?"),
    ("all any .all .any", f"any[0+]!; {REDUCTION}; where?"),
    ("argmax argmin nanargmax nanargmin .argmax .argmin", "any[0+]!!; axis=<AXIS|None>?; keepdims?; out?"),
    ("ptp", f"number[0+]!; {REDUCTION}"),
    ("count_nonzero", "any[0+]!; axis?; keepdims?"),
    ("cumsum cumprod nancumsum nancumprod .cumsum .cumprod", "any[0+]!; axis=<AXIS|None>?; dtype?; out?"),
    ("cumulative_sum cumulative_prod", "any[0+]!; axis=AXIS?; dtype?; out?; include_initial?"),
    ("average", "any[0+]!; axis?; weights=<real[same]|real[n]>?; returned?; keepdims?"),
    ("median nanmedian", "any[0+]!!; axis?; keepdims?; out=FLOATS?"),
    ("quantile nanquantile", f"real[0+]!; <fraction[]|fraction[n]|0|1|1.5>; {QUANTILES}"),
    ("percentile nanpercentile", f"real[0+]!; <50|[25, 100]|12.5|positive[n]>; {QUANTILES}"),
    ("quantile", "float[3,2]; fraction[]; axis=<0|1>; out=FLOATS"),
    ("cov", "number[2,n]; y=real[n]?; bias?; ddof=<0|2>?; fweights=count[n]?; aweights=positive[n]?"),
    ("cov corrcoef", "<number[n]!|number[3,n]!|number[1,n]>; rowvar?; dtype=<np.float32|complex>?"),
    ("trapezoid", "any[1+]!; <dx=0.5|x=real[same]|x=None>; axis=AXIS?"),
    ("diff", "any[1+]!; n=<0|1|2>?; axis=AXIS?; prepend=<real[]|real[same]>?; append=real[]?"),
    ("ediff1d", "number[0+]!; to_end=real[n]?; to_begin=real[]?"),
    ("gradient", "number[1+]!; <0.5|2|positive[]>; axis?; edge_order=<1|2>?"),
    ("gradient", "number[4]!; <np.cumsum(positive[4])|np.arange(4)|np.uint8([9, 7, 4, 0])>; edge_order=<1|2>?"),
    ("unwrap", "real[1+]!; discont=<1.0|4.0>?; axis=AXIS?; period=<3.0|4|2.5>?"),
    # Sorting and sets
    ("sort argsort .argsort .sort", f"any[0+]!!; {SORTING}"),
    ("partition argpartition .partition .argpartition", "any[1]!; <0|-1|1>"),
    ("lexsort", "<any[2+]!|(any[n]!, any[n]!)>; axis=<0|-1>?"),
    ("searchsorted .searchsorted", "np.sort(any[n]!); any[0+]!; side=<'left'|'right'>?"),
    ("digitize", "real[0+]!; <np.sort(real[n])|np.sort(real[n])[::-1]>; right?"),
    ("unique", "any[0+]!; return_index?; return_inverse?; return_counts?; axis=AXIS?; equal_nan?"),
    ("unique_all unique_counts unique_inverse", "any[0+]!"),
    ("unique_values", "float[0+]!"),  # NumPy leaves integers in the order of a hash table
    ("isin", "any[0+]!; any[0+]!; invert?"),
    ("union1d setdiff1d setxor1d", "any[0+]!; any[1+]!"),
    ("intersect1d", "any[0+]!; any[1+]!; return_indices?"),
    ("bincount", "<count[n]|bool[n]|index[n]>; weights=real[n]!?; minlength=SIZE?"),
    ("histogram", "real[1+]!; bins=<SIZE|np.sort(real[3])>?; range=(-1, 3)?; density?; weights=number[same]?"),
    ("histogram_bin_edges", "real[1+]!; bins=SIZE?; range=<(-1, 3)|(2.0, 2.0)>?"),
    ("histogramdd", "real[1+,2]!; bins=<2|(2, 4)>?; range=((0, 4), (-1, 3))?; density?"),
    ("histogram2d", "real[n]; real[n]; bins=<2|(2, 4)>?; range=((0, 4), (-1, 3))?; density?; weights=real[n]?"),
    # Making arrays
    ("zeros ones", "<SIZE|SIZES|-1>; dtype?; order?"),
    ("empty", "<0|(2, 0)>; dtype?; order?"),
    ("full", "SIZES; <any[]|real[n]>; dtype?; order?"),
    ("zeros_like ones_like", "any[0+]; dtype?; order?; shape=SIZES?"),
    ("empty_like", "any[0+]; dtype?; shape=0"),
    ("full_like", "any[0+]; real[fit]; dtype?; order?"),
    ("array", "<any[0+]|[any[n], any[n]]|(any[], any[])|[]>; dtype?; copy=<True|None|False>?; order?; ndmin=<1|3>?"),
    ("asarray asanyarray", "any[0+]; dtype?; order?; copy=<True|None|False>?"),
    ("ascontiguousarray asfortranarray", "any[0+]; dtype?"),
    ("copy .copy ravel .ravel .flatten", "any[0+]; order?"),
    ("astype .astype", "any[1+]; DTYPE; copy?"),
    (".fill", "any[1+]; real[]"),
    ("copyto", "any[1+]; any[fit]; where?"),
    ("arange", "<real[]|SIZE>; <real[]|9|2.5>?; step=<2|0.5|-1|0.3>?; dtype=<float|np.float32|int>?"),
    ("linspace", "signed[0+]; real[fit]; SIZE; endpoint?; dtype=<int|np.float32|complex>?; axis=<0|-1>?"),
    ("linspace", "real[]; real[]; <2|5>; endpoint?; retstep=True"),
    ("logspace", "float[0+]; float[fit]; SIZE; endpoint?; base=<2|0.5>?; dtype=<float|np.float32>?"),
    ("geomspace", "signed[0+]; <2|-3.0|positive[]>; SIZE; endpoint?; dtype=<float|np.float32|complex>?"),
    ("eye tri", "SIZE; M=SIZE?; k?; dtype?"),
    ("identity", "SIZE; dtype?"),
    ("fromfunction", "lambda i, j: i - 2 * j; (SIZE, SIZE); dtype=<int|np.float32>?"),
    ("fromiter", "(x for x in real[n]); DTYPE; count=SIZE?"),
    ("indices", "SIZES; dtype=<float|np.int8>?; sparse?"),
    ("meshgrid", "any[n]; any[0+]; sparse?; indexing='ij'?"),
    ("ix_", "index[n]; bits[m]"),
    ("mgrid[] ogrid[]", "<0:3|1:2:0.25|-1:1:3j>; <:2|0.5:3|0:1:1j>"),
    ("r_[]", "any[n]; <any[]|1:4|0:1:3j>"),
    ("c_[]", "any[n]; any[n,m]"),
    ("hanning hamming blackman bartlett", "<SIZE|7|-1>"),
    ("kaiser", "<SIZE|7>; real[]"),
    ("vander", "number[n]; N=SIZE?; increasing?"),
    # Shapes
    ("size", "any[0+]; axis=AXIS?"),
    ("reshape .reshape", "any[0+]; <-1|(-1, 2)|(1, -1)|SIZES>; order?"),
    ("transpose permute_dims .transpose", "any[0+]; <PERMUTATION|None>"),
    ("swapaxes .swapaxes moveaxis rollaxis", "any[1+]; AXIS; AXIS"),
    ("matrix_transpose linalg.matrix_transpose fliplr flipud atleast_1d atleast_2d atleast_3d", "any[0+]"),
    ("squeeze .squeeze flip", "any[0+]; axis?"),
    ("expand_dims", "any[0+]; <AXIS|0|(0, -1)>"),
    ("rot90", "any[2+]; k?; axes=(AXIS, AXIS)?"),
    ("broadcast_to", "any[0+]; <(2, *np.shape(a))|SIZES>"),
    ("broadcast_arrays", "any[0+]; any[fit]"),
    ("broadcast_shapes", "SIZES; SIZES"),
    ("lib.stride_tricks.sliding_window_view", "any[1+]; <SIZE|2>; axis=AXIS?"),
    ("concatenate", "(any[1+], any[same]); axis=<AXIS|None>?; <dtype=DTYPE|out=OUT>?"),
    ("stack", "[any[0+], any[same]]; axis=AXIS?; <dtype=DTYPE|out=OUT>?"),
    ("hstack vstack", "(any[0+], any[same]); dtype?"),
    ("dstack column_stack", "(any[0+], any[same])"),
    ("block", "<[any[0+], any[same]]|[[any[n,m]], [any[m]]]>"),
    ("append", "any[0+]; any[same]; axis=AXIS?"),
    ("insert", "any[1+]; <index[]|index[n]|slice(0, 2)|slice(1, 9)>; real[]; axis=AXIS?"),
    ("delete", "any[1+]; <index[]|index[n]|bool[n]|slice(0, 2)>; axis=AXIS?"),
    ("split array_split", "any[1+]; <SIZE|[1, 3]|[2, -1]>; axis=AXIS?"),
    ("hsplit vsplit dsplit", "any[0+]; <2|[1]>"),
    ("unstack", "any[1+]; axis=AXIS?"),
    ("tile resize", "any[0+]; <SIZE|SIZES>"),
    ("repeat .repeat", "any[0+]; <count[]|count[n]>; axis=AXIS?"),
    ("roll", "any[0+]; <index[]|(1, -2)>; axis?"),
    ("pad", "any[1+]; <2|(1, 5)>; <'edge'|'wrap'|'reflect'|'symmetric'|'constant'>"),
    ("pad", "real[1+]; <2|(1, 5)>; <'reflect'|'symmetric'>; reflect_type='odd'"),
    ("pad", "real[1+]; <2|(2, 1)>; <'maximum'|'minimum'|'mean'|'median'>; stat_length=<1|2|(3, 1)>?"),
    ("pad", "real[1+]; 2; <constant_values=(1, 2.5)|mode='linear_ramp'|mode='linear_ramp', end_values=(3, 1)>"),
    # Diagonals
    ("diagonal .diagonal", "any[2+]; offset=<1|-1|5>?; axis1=AXIS?; axis2=AXIS?"),
    ("trace .trace", "any[2+]!; offset=<1|-1>?; axis1=AXIS?; dtype?; out?"),
    ("linalg.diagonal linalg.trace", "any[2+]; offset=<1|-1>?"),
    ("diag diagflat tril triu", "any[1+]!; k?"),
    ("fill_diagonal", "<any[n,m]|any[4,1]|any[2,2,2]>; real[0+]; wrap?"),
    ("diag_indices", "SIZE; ndim=3?"),
    ("diag_indices_from", "any[2+]"),
    ("tril_indices triu_indices", "SIZE; k?; m=SIZE?"),
    ("tril_indices_from triu_indices_from", "any[2+]; k?"),
    # Selection
    ("nonzero .nonzero", "any[1+]!"),
    ("argwhere flatnonzero", "any[0+]!"),
    ("take .take", f"<any[n]|any[3,2]|any[]>; index[0+]; axis=AXIS?; {MODE}"),
    ("take_along_axis", "any[1+]; index[same]; AXIS"),
    ("put_along_axis", "any[1+]; index[same]; real[fit]; AXIS"),
    ("put .put", f"any[1+]; index[n]; real[0+]; {MODE}"),
    ("putmask place", "any[1+]; bool[same]; <a[::-1].copy()|bool[n]|[1, 2]>"),
    ("compress", "bits[n]; any[1+]; axis=<0|-1>?"),
    (".compress", "any[1+]; bits[n]; axis=AXIS?"),
    ("extract", "any[0+]; any[same]"),
    ("select", "[bool[0+], bool[fit]]; [any[fit], any[fit]]; default=any[]?"),
    ("choose .choose", f"count[0+]; [any[fit], any[fit], 2]; {MODE}"),
    ("piecewise", "real[0+]; [bool[same], bool[same]]; <[1.5, lambda x: x / 2]|[lambda x: x * x, 2, 3]>"),
    ("unravel_index", "count[0+]; (SIZE, 3); order=<'C'|'F'>?"),
    ("ravel_multi_index", f"(index[0+], count[fit]); (3, 4); {MODE}; order=<'C'|'F'>?"),
    ("apply_along_axis", "<np.sum|np.cumsum|lambda row: row[:1] / 2>; <0|-1>; any[1+]"),
    ("vectorize(np.add) vectorize(max,[int])", "real[0+]; real[fit]"),
    (".[]", "any[1+]; <index[0+]|bool[same]|..., index[n]|index[]:index[]|None, index[]|index[n], index[n]>"),
    ("shares_memory", "any[1+]; <a[::-1]|a.T|a.copy()|a[:0]>"),
    ("may_share_memory", "any[1+]; <a[::-1]|a.T|a.copy()>"),
    # Signals
    ("convolve correlate", "any[n]!; any[m]; mode=<'full'|'same'|'valid'>?"),
    ("interp", "real[0+]!; np.cumsum(positive[n]); number[n]!; left=2?; right=real[]?; period=<4|2.5>?"),
    # Products and polynomials
    ("dot .dot inner vdot matmul kron outer linalg.outer", "<any[n]|any[m,n]|any[]>; <any[n]|any[n,n]>"),
    ("vecdot linalg.vecdot", "any[1+]; any[same]; axis=AXIS?"),
    ("matvec", "any[m,n]; any[n]"),
    ("vecmat linalg.matmul", "any[n]; any[n,m]"),
    ("tensordot linalg.tensordot", "any[n,m]; any[m,m]; axes=<0|1|([1], [1])>"),
    ("cross linalg.cross", "<number[3]|number[n,3]>; number[3]"),
    ("einsum", "<'ij,j'|'ij,k'|'...j,j'>; any[n,m]; any[m]; dtype?"),
    ("linalg.multi_dot", "[number[n], number[n,m], number[m,k]]"),
    ("polyval", "number[n]; number[0+]!"),
    ("polyadd polysub polymul", "number[n]; number[m]"),
    ("polyder polyint", "number[n]; m=<0|1|2>?"),
    ("polyfit polynomial.polynomial.polyfit", "np.cumsum(positive[4]); real[4]; <0|1|2>; w=positive[4]?"),
)
for family in "polynomial.poly chebyshev.cheb legendre.leg hermite.herm hermite_e.herme laguerre.lag".split():
    rows(
        f"np.polynomial.{family}",
        ("val", "signed[0+]; signed[1+]; tensor=True?"),
        ("val2d grid2d", "float[n]; float[n]; real[2,3]"),
        ("val3d grid3d", "float[n]; float[n]; float[n]; real[2,1,2]"),
    )

rows(
    "np.emath.",
    # A result that is real on one path and complex on another is returned as complex, so these leave the domain.
    ("sqrt log log2 log10 arcsin arccos arctanh", "signed[3] - 200"),
    ("logn", "<2|positive[]>; signed[3] - 200"),
    ("power", "signed[3] - 200; <2|0.5|-1>"),
)

# A large diagonal keeps these far from singular.
SQUARE = "signed[n,n] + 40 * np.eye(len(a), dtype=np.int8)"
DEFINITE = "inexact[n,n] @ a.conj().T + 40 * np.eye(len(a), dtype=np.int8)"
ORDERS = "<None|1|2|-1|np.inf|-np.inf|0|3|'fro'>"
for prefix in ("np.linalg.", "scipy.linalg."):
    rows(
        prefix,
        ("inv det pinv", SQUARE),
        ("solve", f"{SQUARE}; <signed[n]|signed[n,m]>"),
        ("cholesky eigvalsh", DEFINITE),
        ("svdvals", "inexact[n,m]"),
        ("svd", "inexact[n,m]; compute_uv=False"),
        ("norm", f"number[1+]!; ord={ORDERS}?; axis=AXIS?; keepdims?"),
    )
rows(
    "np.linalg.",
    ("slogdet cond", SQUARE),
    ("matrix_power", f"{SQUARE}; <0|1|2|3|-1>"),
    ("matrix_rank", "real[n,m]; tol=0.01"),
    ("vector_norm", "number[1+]!; ord=<1|2|np.inf|0|3>?; axis?; keepdims?"),
    ("matrix_norm", "real[2+]; ord=<1|2|np.inf|'fro'|'nuc'>?; keepdims?"),
)
rows(
    "scipy.linalg.",
    ("block_diag", "any[n,m]; any[k]"),
    ("circulant", "number[n]"),
    ("toeplitz hankel", "number[n]; r=number[m]?"),
    ("khatri_rao", "number[n,m]; number[k,m]"),
    ("expm", "signed[n,n] / 50"),
    ("sqrtm", DEFINITE),
    ("logm", "double[3,3] / 50 + 2 * np.eye(3)"),
    ("fractional_matrix_power", "double[3,3] / 50 + 2 * np.eye(3); <0.3|-1.5|2|3.0>"),
    ("solve_sylvester", "double[3,3] / 50 + np.eye(3); double[2,2] / 50; real[3,2]"),
    ("solve_continuous_lyapunov solve_discrete_lyapunov", "double[3,3] / 50 + 2 * np.eye(3); real[3,3]"),
    ("solve_continuous_are solve_discrete_are", "double[3,3] / 50; real[3,2]; np.eye(3); np.eye(2); balanced?"),
    ("solve_triangular", f"{SQUARE}; signed[n]; lower?; trans=<0|1|2>?; unit_diagonal?"),
)
for prefix in ("np.fft.", "scipy.fft."):
    rows(
        prefix,
        ("fft ifft rfft irfft hfft ihfft", "any[1+]; n=<1|3|6|np.int8(4)>?; axis=<-1|2>?; norm?"),
        (
            "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn",
            "any[2+]; s=(<1|2|np.int8(5)>, 3), axes=(0, -1)?; norm?",
        ),
        ("fftfreq rfftfreq", "<1|4|5|np.int8(100)>; d=<0.5|2>?"),
        ("fftshift ifftshift", "any[1+]; axes=<AXIS|None>?"),
    )
rows(
    "scipy.fft.",
    ("dct dst idct idst", "signed[1+]; type=<1|2|3|4>?; n=SIZE?; axis=AXIS?; norm?; orthogonalize?"),
    ("dctn dstn idctn idstn", "signed[1+]; type=<1|2|3|4>?; norm?"),
    ("next_fast_len", "<7|13|97>; real?"),
)
rows(
    "scipy.special.",
    ("cbrt digamma entr erf erfc erfcinv erfcx erfinv exp1 exp10 exp2 expi expit expm1 exprel", "real[0+]!"),
    ("gamma gammaln gammasgn log1p log_expit log_ndtr loggamma logit ndtr ndtri rgamma sinc softplus", "real[0+]!"),
    ("i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e y0 y1 dawsn erfi ellipe ellipk wrightomega", "real[0+]!"),
    ("beta betaln binom boxcox boxcox1p gammainc gammaincc huber pseudo_huber", "float[0+]!; real[fit]!"),
    ("kl_div rel_entr xlogy xlog1py iv ive jv kv kve yv comb", "float[0+]!; float[fit]!"),
    ("betainc betaincc betaincinv betainccinv", "positive[0+]; positive[fit]; float[fit]!"),
    ("gammaincinv gammainccinv owens_t stdtr", "positive[0+]; float[fit]!"),
    ("stdtrit", "positive[0+]; fraction[fit] * 0.98 + 0.01"),
    ("ndtri_exp", "real[0+]!"),
    ("hyp1f1 hyperu", "0.5; 1.25; positive[0+]"),
    ("hyp2f1", "0.5; 1.25; 2.0; -positive[0+]"),
    ("polygamma", "count[]; float[0+]!"),
    ("factorial", "<index[0+]|float[0+]>"),
    ("softmax log_softmax", "real[1+]!; axis?"),
    ("logsumexp", "real[1+]!; axis?; b=float[fit]?; keepdims?; return_sign?"),
)
EDGES = "mode=<'reflect'|'constant'|'nearest'|'mirror'|'wrap'>?; cval=1.5?"
rows(
    "scipy.ndimage.",
    ("convolve correlate", f"<float[3,4]|float[n,m]>; float[2,3]; {EDGES}; origin=<-1|0>?"),
    ("convolve1d correlate1d", f"float[1+]; real[3]; axis=AXIS?; {EDGES}; origin=<-1|1>?"),
    ("uniform_filter1d uniform_filter", f"float[1+]; <2|3>; {EDGES}"),
    ("gaussian_filter gaussian_filter1d", f"float[1+]; <0.5|1>; order=<0|1|2>?; {EDGES}; truncate=2?"),
    ("gaussian_gradient_magnitude gaussian_laplace", f"float[1+]; 0.7; {EDGES}"),
    ("laplace prewitt sobel", f"float[1+]; {EDGES}"),
)
PARTS = "mode=<'full'|'same'|'valid'>?"
rows(
    "scipy.signal.",
    ("convolve correlate fftconvolve oaconvolve", f"signed[4]; signed[3]; {PARTS}"),
    ("convolve2d correlate2d", f"signed[3,4]; signed[2,2]; {PARTS}; boundary=<'wrap'|'symm'>?; fillvalue=2?"),
    ("detrend", "signed[2,4]; axis=AXIS?; type='constant'?"),
    ("hilbert", "real[1+]; N=<3|4>?; axis=AXIS?"),
    ("lfilter", "real[2]; [2, 0.5]; signed[2,4]; axis=<0|1>?"),
    ("filtfilt", "float[2]; [2, 0.5]; float[8]; padtype=<'even'|'constant'|None>?; padlen=<0|3>?"),
    ("lfilter_zi", "float[3]; [2, 0.5]"),
    ("savgol_filter", "real[7]; 5; <1|2>; deriv=1?; delta=0.5?; mode=<'mirror'|'nearest'|'wrap'|'constant'>?"),
)
rows(
    "scipy.integrate.",
    ("trapezoid", "signed[1+]; dx=0.5?; axis=AXIS?"),
    ("simpson", "<signed[1+]|signed[2,5]>; dx=0.5?; axis=<0|-1>?"),
    ("cumulative_trapezoid", "signed[1+]; <dx=0.5|x=float[same]>; axis=AXIS?; initial=0?"),
)
METRIC = "metric=<'euclidean'|'sqeuclidean'|'cityblock'>?"
rows(
    "scipy.spatial.distance.",
    ("cdist", f"real[n,3]!; real[m,3]; {METRIC}"),
    ("pdist", f"real[n,3]!; {METRIC}"),
    ("squareform", "<real[3]|real[n]|real[n,n]>; checks?"),
)
PLACED = "loc=<real[]|2|-3>?; scale=<positive[]|double[]>?"
for method in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    for name in "norm cauchy expon halfnorm laplace logistic uniform".split():
        rows(f"scipy.stats.{name}.", (method, f"real[0+]!; {PLACED}"))
    for name in "gamma chi2 invgamma t lognorm weibull_min".split():
        rows(f"scipy.stats.{name}.", (method, f"real[0+]!; double[fit]; {PLACED}"))
    rows("scipy.stats.laplace.", (method, "double[0+] * 740"))  # where SciPy underflows
    rows("scipy.stats.beta.", (method, "float[0+]!; positive[fit]; positive[fit]"))
for names, pattern in (
    ("halfcauchy gumbel_l gumbel_r rayleigh", f"real[0+]; {PLACED}"),
    ("chi genextreme genpareto invgauss lomax pareto weibull_max", f"real[0+]; double[fit]; {PLACED}"),
    ("f loguniform truncnorm", "real[0+]; double[fit]; double[fit]"),
    ("skewnorm", "fraction[0+]; positive[fit]"),  # SciPy loses digits in the light tail
):
    for name in names.split():
        rows(f"scipy.stats.{name}.", ("cdf", pattern))
rows(
    "scipy.stats.",
    ("norm.ppf cauchy.ppf expon.ppf laplace.ppf logistic.ppf uniform.ppf", f"<fraction[0+]|double[0+]!>; {PLACED}"),
    ("bernoulli.pmf bernoulli.logpmf poisson.pmf poisson.logpmf", "real[0+]!; <fraction[fit]|double[fit]>"),
    ("binom.pmf binom.logpmf nbinom.pmf nbinom.logpmf", "real[0+]; count[fit]; fraction[fit]"),
    ("binom.cdf nbinom.sf", "real[0+]; count[fit]; fraction[fit]"),
    ("geom.logpmf geom.cdf poisson.cdf", "real[0+]; fraction[fit]"),
    ("betabinom.logpmf", "real[0+]; count[fit]; positive[fit]; double[fit]"),
    ("vonmises.logpdf", f"real[0+]; double[fit]; {PLACED}"),
    ("gamma.isf t.ppf genextreme.ppf genpareto.isf", "fraction[0+]; double[fit]"),
)

# Outside a function's domain Python raises, where adjoin gives NaN or infinity.
rows(
    "math.",
    ("atan asinh cbrt erf erfc tanh fabs isnan isinf isfinite degrees radians frexp modf", "ordered[]!!"),
    ("floor ceil", "<ordered[]!|2**62 + int(count[])>"),
    ("trunc", "float(real[]!)"),
    ("exp exp2 expm1 sinh cosh", "ordered[]!"),
    ("sin cos tan", "ordered[]"),
    ("sqrt log log2 log10 log1p gamma lgamma", "positive[]"),
    ("acos asin", "fraction[]"),
    ("atanh", "fraction[] / 2"),
    ("acosh", "1 + positive[]"),
    ("log", "positive[]; <2|0.5|10>"),
    ("pow", "positive[]; real[]!"),
    ("atan2 copysign nextafter hypot", "real[]!!; real[]!!"),
    ("hypot", "float[]!!; real[]!!; float[]!!"),
    ("dist", "float[n]!!; <float[n]!!|real[3]>"),
    ("fmod remainder", "real[]; <positive[]|-2|math.inf>"),
    ("ldexp", "float[]!; <3|-2|-1080>"),
    ("isclose", "real[]!!; real[]!!; rel_tol=<0.5|-1.0>?; abs_tol=1.0?"),
    ("factorial isqrt", "<int[]!!|float[]>"),
    ("comb perm gcd lcm", "int[]; <int[]|float[]>"),
    ("fsum", "<real[n]|[1e100, double[], -1e100, 1e-100, 1e50, double[], -1e50]>"),
    ("prod", "<number[3]|[int[], int[], real[]]>; start=2?"),
)
rows(
    "cmath.",
    ("sqrt exp sin cos tan sinh cosh tanh phase polar", "signed[]"),
    ("log log10", "signed[] + 0.125j"),
    ("rect", "real[]; real[]"),
)

UNTRIED = {
    "it is not a function of numbers": "np.errstate np.seterr np.result_type np.ndindex np.ndenumerate",
    "the signs, order or pivots of its results are left open": """np.linalg.eig np.linalg.eigh np.linalg.eigvals
        np.linalg.qr np.linalg.lstsq scipy.linalg.eig scipy.linalg.eigh scipy.linalg.eigvals scipy.linalg.qr
        scipy.linalg.lstsq scipy.linalg.lu scipy.linalg.lu_factor scipy.linalg.cho_factor
        scipy.linalg.eigh_tridiagonal""",
    "its arguments must fit one another in ways that a pattern cannot say": """scipy.linalg.cho_solve
        scipy.linalg.lu_solve scipy.linalg.solve_banded scipy.linalg.solveh_banded scipy.linalg.eigvalsh_tridiagonal
        scipy.signal.sosfilt scipy.signal.sosfiltfilt scipy.signal.sosfilt_zi scipy.stats.dirichlet
        scipy.stats.multivariate_normal""",
    "it takes functions or sparse matrices": """scipy.optimize scipy.sparse scipy.sparse.linalg scipy.integrate.odeint
        scipy.integrate.quad scipy.integrate.solve_ivp""",
    "it gives an object, not numbers": "scipy.interpolate",
    "it is a method of device arrays": ".copy_to_device .copy_to_host .get",
}
