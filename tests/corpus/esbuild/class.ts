enum ENUMBER { A = NUMBER, B }
export class CNUMBER<T> {
  constructor(private items: T[] = []) {}
  async pick(n?: number) {
    return this.items?.[n ?? ENUMBER.B] ?? `none ${n}`
  }
}
